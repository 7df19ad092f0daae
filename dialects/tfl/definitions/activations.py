"""Functions of one tensor, element by element. On quantized tensors most are tables."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar, applying
from qfuse.dialects.arrays.loops import Formula
from qfuse.dialects.hlo.scalars import logistic
from qfuse.dialects.math import ops_gen as math_ops
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl import tables
from qfuse.dialects.tfl.definitions.table import (
    FLOATS,
    INTEGERS,
    REALS,
    SIGNED_REALS,
    Definitions,
    Types,
    require_alike,
)
from qfuse.dialects.tfl.fixed_point import Multiplier
from qfuse.dialects.tfl.formats import Format, require
from qfuse.dialects.tfl.tables import libm
from qfuse.dialects.tfl.tensors import Held, elementwise

defines = Definitions()
# It takes the formats of the input and the output.
Table = Callable[[Format, Format], ir.Array]


@functools.lru_cache(256)
def _entries(table: Table, source: Format, out: Format) -> ir.Array:
    return table(source, out).astype(out.held.dtype)


def _unary(out: Format, x: Held, formula: Formula, table: Table | None = None) -> Held:
    require_alike(x.format, out)
    return x.lookup(_entries(table, x.format, out), out) if table and out.is_quantized else elementwise(out, formula, x)


def _define(types: Types, cls: type[ir.Operation], formula: Formula, table: Table | None = None) -> None:
    defines(types, cls)(lambda _op, out, x: _unary(out, x, formula, table))


def _sampled(curve: tables.Curve) -> Table:
    return functools.partial(tables.sampled, curve)


def _log_table(source: Format, out: Format) -> Any:
    least = np.float32(out.limits[0] - out.zero_point) * np.float32(out.scale)
    return tables.sampled(lambda x: np.where(x > 0, libm("logf", x), least), source, out)


def _rsqrt_table(source: Format, out: Format) -> Any:
    if source.held == ir.I8:
        return tables.inverse_sqrt(source, out)
    return tables.sampled(lambda x: np.where(x > 0, 1 / np.sqrt(x), 32767 * np.float32(out.scale)), source, out)


def _sqrt_table(source: Format, out: Format) -> Any:
    return tables.stored(out, np.trunc(np.sqrt(np.maximum(tables.reals(source), 0)) / np.float32(out.scale)))


_define(FLOATS, tfl.FloorOp, applying(math_ops.FloorOp))
_define(FLOATS, tfl.CeilOp, applying(math_ops.CeilOp))
_define(FLOATS, tfl.RoundOp, applying(math_ops.RoundevenOp))
_define(FLOATS, tfl.SinOp, applying(math_ops.SinOp))
_define(FLOATS, tfl.CosOp, applying(math_ops.CosOp))
_define(FLOATS, tfl.SquareOp, lambda x: x * x)
_define(FLOATS + INTEGERS, tfl.NegOp, lambda x: -x)
_define((*FLOATS, "int32"), tfl.SignOp, lambda x: (x > 0).to(x.type) - (x < 0).to(x.type))
_define(SIGNED_REALS, tfl.ExpOp, applying(math_ops.ExpOp), _sampled(lambda x: libm("expf", x)))
_define(SIGNED_REALS, tfl.LogOp, applying(math_ops.LogOp), _log_table)
_define(SIGNED_REALS, tfl.SqrtOp, applying(math_ops.SqrtOp), _sqrt_table)
_define(SIGNED_REALS, tfl.RsqrtOp, lambda x: 1 / x.apply(math_ops.SqrtOp), _rsqrt_table)
_define(
    ("float32", "int8"),
    tfl.EluOp,
    lambda x: (x < 0).select(x.apply(math_ops.Expm1Op), x),
    _sampled(lambda x: np.where(x < 0, libm("expm1f", x), x)),
)


def _tanh_argument(x: Any) -> Any:
    return math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)


# erfc(z) = t * exp(P(t) - z^2) with t = 1 / (1 + z / 2), to a relative error of 1.2e-7. Highest power first.
_ERFC_FIT = (
    0.17087277,
    -0.82215223,
    1.48851587,
    -1.13520398,
    0.27886807,
    -0.18628806,
    0.09678418,
    0.37409196,
    1.00002368,
    -1.26551223,
)


def _normal_distribution(x: Scalar) -> Scalar:
    """By its tail, since 1 + erf would lose the digits of a small result."""
    t = 1 / (1 + x.apply(math_ops.AbsfOp) * 0.125**0.5)
    fit = functools.reduce(lambda total, term: total * t + term, _ERFC_FIT[1:], t.like(_ERFC_FIT[0]))
    tail = 0.5 * t * (fit - 0.5 * x * x).apply(math_ops.ExpOp)
    return (x < 0).select(tail, 1 - tail)


# By `approximate`.
_GELUS: dict[bool, tuple[Formula, Table]] = {
    False: (
        lambda x: x * _normal_distribution(x),
        _sampled(lambda x: 0.5 * x * libm("erfcf", x * -(0.5**0.5))),
    ),
    True: (
        lambda x: 0.5 * x * (1 + _tanh_argument(x).apply(math_ops.TanhOp)),
        _sampled(lambda x: 0.5 * x * (1 + libm("tanhf", _tanh_argument(x)))),
    ),
}


@defines(REALS, tfl.GeluOp)
def gelu(op: tfl.GeluOp, out: Format, x: Held) -> Held:
    return _unary(out, x, *_GELUS[op.approximate])


# By `micro`.
_HARD_SWISHES = [functools.partial(tables.hard_swish, real) for real in (np.float32, np.float64)]


@defines(("float32", "int8", "uint8"), tfl.HardSwishOp)
def hard_swish(op: tfl.HardSwishOp, out: Format, x: Held) -> Held:
    return _unary(out, x, lambda value: value * (value + 3).clip(0, 6) / 6, _HARD_SWISHES[op.micro])


@functools.cache
def _s_curve_table(is_tanh: bool, micro: bool) -> Table:
    def table(source: Format, out: Format) -> Any:
        if source.held == ir.I16:
            require(tables.power_of_two(out.scale) == -15, "needs an output with scale 1/32768")
            return tables.s_curve_16(is_tanh, *tables.s_curve_input(is_tanh, source.scale))
        if micro:
            return tables.micro_s_curve(is_tanh, source, out)
        return tables.sampled(lambda x: libm("tanhf", x) if is_tanh else 1 / (1 + libm("expf", -x)), source, out)

    return table


@defines(REALS, tfl.LogisticOp, tfl.TanhOp)
def s_curve(op: tfl.LogisticOp | tfl.TanhOp, out: Format, x: Held) -> Held:
    is_tanh = isinstance(op, tfl.TanhOp)
    return _unary(out, x, applying(math_ops.TanhOp) if is_tanh else logistic, _s_curve_table(is_tanh, op.micro))


def _to_output(source: Format, out: Format, factor: float = 1) -> Multiplier:
    return Multiplier.of(source.scale * factor / out.scale)


@defines(REALS, tfl.ReluOp, tfl.Relu6Op)
@defines(("float32", "int8", "uint8"), tfl.ReluN1To1Op, tfl.Relu0To1Op)
def relu(op: ir.Operation, out: Format, x: Held) -> Held:
    activation = op.name.removeprefix("tfl.").upper()
    if out == x.format:
        return _unary(out, x, lambda value: out.activate(value, activation))
    return _unary(out, x, lambda value: out.store(_to_output(x.format, out)(x.format.centred(value)), activation))


@defines(REALS, tfl.LeakyReluOp)
def leaky_relu(op: tfl.LeakyReluOp, out: Format, x: Held) -> Held:
    def formula(value: Scalar) -> Scalar:
        if value.is_float:
            return (value > 0).select(value, value * op.alpha)
        value = x.format.centred(value)
        above, below = _to_output(x.format, out)(value), _to_output(x.format, out, op.alpha)(value)
        return out.store((value >= 0).select(above, below))

    return _unary(out, x, formula)


@defines((*SIGNED_REALS, "int32"), tfl.AbsOp)
def absolute(_op: tfl.AbsOp, out: Format, x: Held) -> Held:
    if not out.is_quantized:
        return _unary(out, x, applying(math_ops.AbsfOp if out.is_float else math_ops.AbsiOp))
    return _unary(out, x, lambda v: out.store(_to_output(x.format, out)(x.format.centred(v).apply(math_ops.AbsiOp))))
