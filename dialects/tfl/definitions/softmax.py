"""Ops that normalize along the last axis: a pass or two over each row, and then each element's share."""

import functools
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays import activations
from qfuse.dialects.linalg.builders import at
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.tfl import fixed_point, tables
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions.table import REALS, Definitions, require_alike
from qfuse.dialects.tfl.fixed_point import Multiplier, leading_zeros, multiply, shift_right
from qfuse.dialects.tfl.formats import FLOAT, INT16, INT32, INT64, Format, require
from qfuse.dialects.tfl.tensors import Held, elementwise, reduce

defines = Definitions()

# The 8-bit kernels sum their exponentials in Q12.19.
_SUM_INTEGER_BITS = 12


def _peaks(x: Held) -> Held:
    return reduce("max", [x.axis(-1)], x.format, lambda value: value, x)


def _at_distance(table: Scalar, value: Scalar, peak: Scalar) -> Scalar:
    """The mask changes nothing, but shows that the index is within the table."""
    return at(table, (peak.to(ir.I32) - value.to(ir.I32)) & (table.value.shape[0] - 1))


def _require_output(out: Format, scale: float, zero_point: int) -> None:
    fits = out.zero_point == zero_point and abs(out.scale / scale - 1) <= 0.001
    require(fits, f"needs an output with scale 1/{1 / scale:g} and zero point {zero_point + out.offset}")


@functools.lru_cache(64)
def _exponentials(scale: float) -> tuple[ir.Array, ir.Array]:
    """For each distance d of 0 to 255 from a row's maximum: -d * scale in Q5.26, and its exponential in Q0.31."""
    require(scale > 2**-26, "needs beta times the input scale to exceed 2^-26")
    multiplier, distance = Multiplier.of(min(scale * 2**26, 2**31 - 1)), np.arange(256)
    in_range = distance <= (31 << 26) >> multiplier.exponent
    scaled = multiplier.on_array(-distance * in_range)
    return np.where(in_range, scaled, -(2**31)), in_range * fixed_point.exp_of_negative(scaled, 5)


def _sum_8(x: Held, peaks: Held, exponentials: ir.Array) -> Held:
    terms = x.beside(shift_right(exponentials, _SUM_INTEGER_BITS), INT32)
    return reduce(
        "sum", [x.rank - 1], INT32, lambda v, peak, table: _at_distance(table, v, peak), x, peaks, reads=[terms]
    )


@defines(REALS, tfl.SoftmaxOp)
def softmax(op: tfl.SoftmaxOp, out: Format, x: Held) -> Held:
    if x.format.is_float:
        return x.holding(activations.softmax(x.plain, beta=op.beta).value)
    peaks = _peaks(x)
    if x.format.held == ir.I16:
        return _softmax_16(op, out, x, peaks)
    if out.kind != "int16":
        require_alike(x.format, out)
    low, high = out.limits
    require(out.offset or out.kind == "int16" or out.zero_point == low, "needs an output with zero point -128")
    _, exponentials = _exponentials(op.beta * x.format.scale)
    totals = _sum_8(x, peaks, exponentials)
    reciprocals = elementwise(INT32, lambda total: fixed_point.reciprocal(total.to(ir.I64)).to(ir.I32), totals)
    shifts = elementwise(
        INT32,
        lambda total: (_SUM_INTEGER_BITS + 31 - (high - low).bit_length() - leading_zeros(total)).to(ir.I32),
        totals,
    )

    def share(value: Scalar, peak: Scalar, reciprocal: Scalar, shift: Scalar, table: Scalar) -> Scalar:
        product: Scalar = multiply(reciprocal.to(ir.I64), _at_distance(table, value, peak).to(ir.I64)).to(ir.I32)
        # The product is not negative, so that halves round up. A shift beyond 31 leaves nothing.
        return ((((product >> (shift - 1).minimum(31)) + 1) >> 1) + low).minimum(high).to(out.held)

    return elementwise(out, share, x, peaks, reciprocals, shifts, reads=[x.beside(exponentials, INT32)])


@functools.lru_cache(16)
def _tables_16(scale: float, micro: bool) -> tuple[ir.Array, ir.Array]:
    """In Q0.15: the exponential for each distance from a row's maximum, and 1 / (1 + x) for x in [0, 1)."""
    small, unit = (float(np.float32(span / 65535)) for span in (10, 2))
    real, exp = (np.float32, functools.partial(tables.libm, "expf")) if micro else (np.float64, np.exp)
    exponential = tables.interpolated(exp, real, small, 32767, unit)
    scaled = Multiplier.of(scale / (10 / 65535)).on_array(-np.arange(65536))
    reciprocal = tables.interpolated(lambda x: 1 / (1 + x), real, unit / 2, -32768, unit)
    return exponential[(scaled + 65535).clip(0, 65535)], reciprocal


def _softmax_16(op: tfl.SoftmaxOp, out: Format, x: Held, peaks: Held) -> Held:
    require_alike(x.format, out)
    _require_output(out, 2**-15, 0)
    exponentials, inverses = (x.beside(table, INT16) for table in _tables_16(x.format.scale * op.beta, op.micro))

    def reciprocal(total: Scalar, table: Scalar) -> Scalar:
        return at(table, (multiply(total.to(ir.I64) << (leading_zeros(total) - 1), 1, 14) - 2**16).clip(0, 65535))

    def share(power: Scalar, total: Scalar, reciprocal: Scalar) -> Scalar:
        shift: Scalar = (30 - leading_zeros(total)).to(ir.I32).maximum(0)
        return ((((power.to(ir.I32) * reciprocal.to(ir.I32)) >> shift) + 1) >> 1).clip(0, 32767).to(ir.I16)

    powers = elementwise(INT16, lambda v, peak, table: _at_distance(table, v, peak), x, peaks, reads=[exponentials])
    totals = reduce("sum", [x.rank - 1], INT32, INT16.centred, powers)
    return elementwise(out, share, powers, totals, elementwise(INT16, reciprocal, totals, reads=[inverses]))


@defines(("float32", "int8"), tfl.LogSoftmaxOp)
def log_softmax(_op: tfl.LogSoftmaxOp, out: Format, x: Held) -> Held:
    require_alike(x.format, out)
    if out.is_float:
        return x.holding(activations.log_softmax(x.plain).value)
    peaks = _peaks(x)
    _require_output(out, 1 / 16, 127)
    require(x.format.scale < 8, "needs an input scale below 8")
    scaled, exponentials = _exponentials(x.format.scale)
    totals = _sum_8(x, peaks, exponentials)
    logs = elementwise(INT64, lambda total: fixed_point.logarithm(total.to(ir.I64), _SUM_INTEGER_BITS), totals)

    def formula(value: Scalar, peak: Scalar, log: Scalar, table: Scalar) -> Scalar:
        return out.store(shift_right(_at_distance(table, value, peak).to(ir.I64) - log, 22))

    return elementwise(out, formula, x, peaks, logs, reads=[x.beside(scaled, INT32)])


@defines(("float32", "int8", "uint8"), tfl.L2NormalizationOp)
def l2_normalization(_op: tfl.L2NormalizationOp, out: Format, x: Held) -> Held:
    require_alike(x.format, out)
    if out.is_float:
        totals = reduce("sum", [x.axis(-1)], FLOAT, lambda value: value * value, x)
        norms = elementwise(FLOAT, lambda total: total.apply(math.SqrtOp).maximum(1e-6), totals)
        return elementwise(FLOAT, lambda value, norm: value / norm, x, norms)
    _require_output(out, 1 / 128, 0)
    totals = reduce("sum", [x.axis(-1)], INT32, lambda value: x.format.centred(value) * x.format.centred(value), x)

    def inverse(part: int, of_one: int, total: Scalar) -> Scalar:
        return (total > 1).select(fixed_point.inverse_sqrt(total.maximum(2).to(ir.I64))[part], of_one)

    def formula(value: Scalar, significand: Scalar, shift: Scalar) -> Any:
        # For int8 the factor of 128 first cancels what it can of the shift.
        cancelled = shift.like(0) if out.offset else shift.minimum(7)
        widened = x.format.centred(value).to(ir.I64) << (7 - cancelled)
        return out.store(shift_right(multiply(widened, significand), shift - cancelled))

    parts = (elementwise(INT64, functools.partial(inverse, *pair), totals) for pair in enumerate((2**31 - 1, 0)))
    return elementwise(out, formula, x, *parts)
