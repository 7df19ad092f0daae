"""Activations and normalizations that mhlo has no single op for."""

from qfuse.dialects.arrays import reductions
from qfuse.dialects.arrays.tensor import Operand, Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def leaky_relu(x: Tensor, slope: Operand) -> Tensor:
    return x.compare("LT", 0).select(x * slope, x)


def elu(x: Tensor, alpha: float = 1) -> Tensor:
    return x.compare("LT", 0).select(x.apply(mhlo.ExponentialMinusOneOp) * alpha, x)


def softplus(x: Tensor) -> Tensor:
    """log(1 + e^x), in a form that does not overflow."""
    return x.maximum(0) + (-x.apply(mhlo.AbsOp)).apply(mhlo.ExponentialOp).apply(mhlo.LogPlusOneOp)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    exponentials = (x - reductions.maximum(x, [axis], True)).apply(mhlo.ExponentialOp)
    return exponentials / reductions.total(exponentials, [axis], True)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    shifted = x - reductions.maximum(x, [axis], True)
    return shifted - reductions.total(shifted.apply(mhlo.ExponentialOp), [axis], True).apply(mhlo.LogOp)


def batch_norm(
    x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor, epsilon: float, axis: int
) -> Tensor:
    """With constant statistics, this folds to one product and one sum."""
    factor = scale / (variance + epsilon).apply(mhlo.SqrtOp)
    return x * factor.along(axis, x) + (offset - mean * factor).along(axis, x)
