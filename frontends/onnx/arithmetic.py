"""ONNX's elementwise operators and reductions."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays import activations, reductions
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.frontends.onnx.tensors import element_type
from qfuse.frontends.traced import Handler, Operators

OPERATORS = Operators(
    Identity=lambda x: x,
    Add=lambda a, b: a + b,
    Sub=lambda a, b: a - b,
    Mul=lambda a, b: a * b,
    Div=lambda a, b: a / b,
    Neg=lambda x: -x,
    Abs=lambda x: x.apply(mhlo.AbsOp),
    Sign=lambda x: x.apply(mhlo.SignOp),
    Floor=lambda x: x.apply(mhlo.FloorOp),
    Ceil=lambda x: x.apply(mhlo.CeilOp),
    Round=lambda x: x.apply(mhlo.RoundNearestEvenOp),
    Reciprocal=lambda x: x.like(1) / x,
    Sqrt=lambda x: x.apply(mhlo.SqrtOp),
    Exp=lambda x: x.apply(mhlo.ExponentialOp),
    Log=lambda x: x.apply(mhlo.LogOp),
    Log1p=lambda x: x.apply(mhlo.LogPlusOneOp),
    Expm1=lambda x: x.apply(mhlo.ExponentialMinusOneOp),
    Sin=lambda x: x.apply(mhlo.SineOp),
    Cos=lambda x: x.apply(mhlo.CosineOp),
    Tan=lambda x: x.apply(mhlo.TanOp),
    **activations.TRIGONOMETRY,
    Tanh=lambda x: x.apply(mhlo.TanhOp),
    Erf=lambda x: x.apply(mhlo.ErfOp),
    Sigmoid=lambda x: x.apply(mhlo.LogisticOp),
    Not=lambda x: x.apply(mhlo.NotOp),
    And=lambda a, b: a.apply(mhlo.AndOp, b),
    Or=lambda a, b: a.apply(mhlo.OrOp, b),
    Xor=lambda a, b: a.apply(mhlo.XorOp, b),
    BitwiseNot=lambda x: x.apply(mhlo.NotOp),
    BitwiseAnd=lambda a, b: a.apply(mhlo.AndOp, b),
    BitwiseOr=lambda a, b: a.apply(mhlo.OrOp, b),
    BitwiseXor=lambda a, b: a.apply(mhlo.XorOp, b),
    Equal=lambda a, b: a.compare("EQ", b),
    Less=lambda a, b: a.compare("LT", b),
    LessOrEqual=lambda a, b: a.compare("LE", b),
    Greater=lambda a, b: a.compare("GT", b),
    GreaterOrEqual=lambda a, b: a.compare("GE", b),
    IsNaN=lambda x: x.compare("NE", x),
    Where=lambda condition, a, b: condition.select(a, b),
    Max=lambda *inputs: functools.reduce(Tensor.maximum, inputs),
    Min=lambda *inputs: functools.reduce(Tensor.minimum, inputs),
    Sum=lambda *inputs: functools.reduce(operator.add, inputs),
    Mean=lambda *inputs: functools.reduce(operator.add, inputs) / len(inputs),
    Relu=lambda x: x.maximum(0),
    PRelu=lambda x, slope: activations.leaky_relu(x, slope),
    LeakyRelu=lambda x, *, alpha=0.01: activations.leaky_relu(x, alpha),
    Elu=lambda x, *, alpha=1.0: activations.elu(x, alpha),
    Selu=lambda x, *, alpha=activations.SELU_ALPHA, gamma=activations.SELU_SCALE: activations.elu(x, alpha) * gamma,
    Softplus=lambda x: activations.softplus(x),
    HardSigmoid=lambda x, *, alpha=0.2, beta=0.5: (x * alpha + beta).clip(0, 1),
    HardSwish=lambda x: x * (x * (1 / 6) + 0.5).clip(0, 1),
    Swish=lambda x, *, alpha=1.0: x * (x * alpha).apply(mhlo.LogisticOp),
    Mish=lambda x: x * activations.softplus(x).apply(mhlo.TanhOp),
)


@OPERATORS.of("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` bear only on 8-bit floats, which are refused."""
    return x.to(element_type(to, x.builder.location))


@OPERATORS.of("CastLike")
def cast_like(x: Tensor, target: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.to(target.element)


@OPERATORS.of("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    if ir.I1 in (element := element_type(to, x.builder.location), x.element):
        raise x.error("unsupported cast of the bits of booleans")
    return x.bitcast(element)


@OPERATORS.of("BitShift")
def shift(x: Tensor, amount: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    right = mhlo.ShiftRightLogicalOp if x.element.dtype.kind == "u" else mhlo.ShiftRightArithmeticOp
    return x.apply(mhlo.ShiftLeftOp if direction == "LEFT" else right, amount)


@OPERATORS.of("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    low, high = -math.inf if detect_negative else math.nan, math.inf if detect_positive else math.nan
    return x.compare("EQ", low).apply(mhlo.OrOp, x.compare("EQ", high))


@OPERATORS.of("Pow")
def power(base: Tensor, exponent: Tensor) -> Tensor:
    if exponent.size == 1 and exponent.rank <= base.rank and exponent.constant is not None:
        small = {1: lambda: base, 2: lambda: base * base, 3: lambda: base * base * base}
        if exponent.constant.item() in small:
            return small[exponent.constant.item()]()
    if not base.is_float and exponent.is_float:
        return base.to(ir.F64).apply(mhlo.PowerOp, exponent.to(ir.F64)).to(base.element)
    return base.apply(mhlo.PowerOp, exponent.to(base.element))


@OPERATORS.of("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: Literal[0, 1] = 0) -> Tensor:
    rest = a.apply(mhlo.RemainderOp, b)
    if fmod:
        return rest
    opposite = rest.compare("LT", 0).apply(mhlo.XorOp, b.compare("LT", 0))
    return rest.compare("NE", 0).apply(mhlo.AndOp, opposite).select(rest + b, rest)


@OPERATORS.of("Clip")
def clip(
    x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None, *, operator_set: int
) -> Tensor:
    if operator_set < 11:
        largest = float(np.finfo(np.float32).max)
        min, max = -largest if min is None else min, largest if max is None else max
    if min is not None and max is not None:
        return x.clip(min, max)
    return x.maximum(min) if min is not None else x if max is None else x.minimum(max)


@OPERATORS.of("Gelu", "com.microsoft.Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    if approximate == "tanh":
        return x * 0.5 * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).apply(mhlo.TanhOp) + 1)
    return x * 0.5 * ((x / math.sqrt(2)).apply(mhlo.ErfOp) + 1)


@OPERATORS.of("Dropout")
def dropout(
    x: Tensor, ratio: Tensor | float | None = None, training_mode: Tensor | None = None, *, seed: int = 0
) -> Sequence[Tensor]:
    if training_mode and training_mode.known("training_mode").any():
        raise x.error("unsupported training mode")
    return x, x.like(True, ir.I1).broadcast_to(x.shape)


def _cumulative(operation: str, start: int) -> Handler:
    def handler(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        (along,) = x.counted(x.integers(axis, "axis"), 1, "axis")
        return reductions.running(x, along, operation, x.like(start), bool(exclusive), bool(reverse))

    return handler


def _reduction(reduce: Callable[[Tensor, Sequence[int], bool], Tensor]) -> Handler:
    def handler(
        x: Tensor, axes: Tensor | list[int] | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        chosen = x.integers(axes or [], "axes")
        return reduce(x, chosen or ([] if noop_with_empty_axes else range(x.rank)), bool(keepdims))

    return handler


def _log_sum_exp(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    """ONNX's own function for it overflows."""
    real = x if x.is_float else x.to(ir.F64)
    most = reductions.maximum(real, axes, True)
    most = (most - most).compare("EQ", 0).select(most, 0)
    total = reductions.total((real - most).apply(mhlo.ExponentialOp), axes, keep)
    return (total.apply(mhlo.LogOp) + most.reshape(total.shape)).to(x.element)


def _arg_reduction(reduce: Callable[[Tensor, Sequence[int], bool], Tensor]) -> Handler:
    def handler(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        return reductions.position_of(x, reduce(x, [axis], True), axis, bool(keepdims), bool(select_last_index))

    return handler


OPERATORS.update(
    ReduceSum=_reduction(reductions.total),
    ReduceMean=_reduction(reductions.mean),
    ReduceMax=_reduction(reductions.maximum),
    ReduceMin=_reduction(reductions.minimum),
    ReduceProd=_reduction(reductions.product),
    ReduceSumSquare=_reduction(lambda x, axes, keep: reductions.total(x * x, axes, keep)),
    ReduceL1=_reduction(lambda x, axes, keep: reductions.total(x.apply(mhlo.AbsOp), axes, keep)),
    ReduceL2=_reduction(lambda x, axes, keep: reductions.total(x * x, axes, keep).apply(mhlo.SqrtOp)),
    ReduceLogSumExp=_reduction(_log_sum_exp),
    CumSum=_cumulative("add", 0),
    CumProd=_cumulative("multiply", 1),
    ArgMax=_arg_reduction(reductions.maximum),
    ArgMin=_arg_reduction(reductions.minimum),
)
