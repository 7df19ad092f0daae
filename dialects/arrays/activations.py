"""Activations and normalizations that mhlo has no single op for."""

import math
from collections.abc import Callable

from qfuse.dialects.arrays import reductions
from qfuse.dialects.arrays.tensor import Operand, Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_HUGE = 2.0**30


def leaky_relu(x: Tensor, slope: Operand) -> Tensor:
    return x.compare("LT", 0).select(x * slope, x)


def elu(x: Tensor, alpha: float = 1) -> Tensor:
    return x.compare("LT", 0).select(x.apply(mhlo.ExponentialMinusOneOp) * alpha, x)


def softplus(x: Tensor) -> Tensor:
    """log(1 + e^x), in a form that does not overflow."""
    return x.maximum(0) + (-x.apply(mhlo.AbsOp)).apply(mhlo.ExponentialOp).apply(mhlo.LogPlusOneOp)


def arcsine(x: Tensor) -> Tensor:
    return x.apply(mhlo.Atan2Op, ((-x + 1) * (x + 1)).apply(mhlo.SqrtOp))


def arccosine(x: Tensor) -> Tensor:
    return ((-x + 1) * (x + 1)).apply(mhlo.SqrtOp).apply(mhlo.Atan2Op, x)


def cosh(x: Tensor) -> Tensor:
    """e^|x| overflows before half of it does, so it is taken in two factors."""
    root = (x.apply(mhlo.AbsOp) / 2).apply(mhlo.ExponentialOp)
    return root / 2 * root + x.like(0.5) / root / root


def asinh(x: Tensor) -> Tensor:
    """Where x * x could overflow, the result is log(2 x) to the last bit."""
    size = x.apply(mhlo.AbsOp)
    small = (size + x * x / ((x * x + 1).apply(mhlo.SqrtOp) + 1)).apply(mhlo.LogPlusOneOp)
    return size.compare("GT", _HUGE).select(size.apply(mhlo.LogOp) + math.log(2), small) * x.apply(mhlo.SignOp)


def acosh(x: Tensor) -> Tensor:
    small = (x - 1 + (x - 1).apply(mhlo.SqrtOp) * (x + 1).apply(mhlo.SqrtOp)).apply(mhlo.LogPlusOneOp)
    return x.compare("GT", _HUGE).select(x.apply(mhlo.LogOp) + math.log(2), small)


# By their names in ONNX, which in lower case are those in chlo.
TRIGONOMETRY: dict[str, Callable[[Tensor], Tensor]] = {
    "Asin": arcsine,
    "Acos": arccosine,
    "Atan": lambda x: x.apply(mhlo.Atan2Op, 1),
    "Sinh": lambda x: x.apply(mhlo.TanhOp) * cosh(x),
    "Cosh": cosh,
    "Asinh": asinh,
    "Acosh": acosh,
    "Atanh": lambda x: (x.apply(mhlo.LogPlusOneOp) - (-x).apply(mhlo.LogPlusOneOp)) / 2,
}


def softmax(x: Tensor, axis: int = -1, beta: float = 1) -> Tensor:
    shifted = x - reductions.maximum(x, [axis], True)
    exponentials = (shifted if beta == 1 else shifted * beta).apply(mhlo.ExponentialOp)
    return exponentials / reductions.total(exponentials, [axis], True)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The 1 that the greatest element adds to the sum is kept apart, so that a result near 0 keeps its digits."""
    shifted = x - reductions.maximum(x, [axis], True)
    is_less = shifted.compare("NE", 0)
    rest = reductions.total(is_less.select(shifted.apply(mhlo.ExponentialOp), 0), [axis], True)
    ties = reductions.total(is_less.select(x.like(0), 1), [axis], True) - 1
    return shifted - (rest + ties).apply(mhlo.LogPlusOneOp)


def batch_norm(
    x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor, epsilon: float, axis: int
) -> Tensor:
    """With constant statistics, this folds to one product and one sum."""
    factor = scale / (variance + epsilon).apply(mhlo.SqrtOp)
    return x * factor.along(axis, x) + (offset - mean * factor).along(axis, x)
