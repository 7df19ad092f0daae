"""TensorFlow's elementwise ops and reductions."""

import functools
import operator
from collections.abc import Callable, Sequence

from qfuse import ir
from qfuse.dialects.arrays import activations, reductions
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.chlo import ops_gen as chlo
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.frontends.traced import Handler, Operators

OPERATORS = Operators(
    Const=lambda *, value: value,
    **dict.fromkeys(("Identity", "StopGradient", "Snapshot", "PlaceholderWithDefault"), lambda x: x),
    IdentityN=lambda *inputs: inputs,
    Add=lambda x, y: x + y,
    AddV2=lambda x, y: x + y,
    AddN=lambda *inputs: functools.reduce(operator.add, inputs),
    Sub=lambda x, y: x - y,
    Mul=lambda x, y: x * y,
    RealDiv=lambda x, y: x / y,
    Pow=lambda x, y: x.apply(mhlo.PowerOp, y),
    Maximum=lambda x, y: x.maximum(y),
    Minimum=lambda x, y: x.minimum(y),
    SquaredDifference=lambda x, y: (difference := x - y) * difference,
    ClipByValue=lambda x, low, high: x.clip(low, high),
    Neg=lambda x: -x,
    Square=lambda x: x * x,
    Reciprocal=lambda x: x.like(1) / x,
    Abs=lambda x: x.apply(mhlo.AbsOp),
    Floor=lambda x: x.apply(mhlo.FloorOp),
    Round=lambda x: x.apply(mhlo.RoundNearestEvenOp),
    Sqrt=lambda x: x.apply(mhlo.SqrtOp),
    Rsqrt=lambda x: x.apply(mhlo.RsqrtOp),
    Exp=lambda x: x.apply(mhlo.ExponentialOp),
    Log=lambda x: x.apply(mhlo.LogOp),
    Erf=lambda x: x.apply(mhlo.ErfOp),
    Erfc=lambda x: x.apply(chlo.ErfcOp),
    Tanh=lambda x: x.apply(mhlo.TanhOp),
    Sigmoid=lambda x: x.apply(mhlo.LogisticOp),
    Relu=lambda x: x.maximum(0),
    Relu6=lambda x: x.clip(0, 6),
    LeakyRelu=lambda x, *, alpha=0.2: activations.leaky_relu(x, alpha),
    Elu=lambda x: activations.elu(x),
    Selu=lambda x: activations.elu(x, activations.SELU_ALPHA) * activations.SELU_SCALE,
    Softplus=lambda x: activations.softplus(x),
    Softmax=lambda x: activations.softmax(x),
    LogSoftmax=lambda x: activations.log_softmax(x),
    Equal=lambda x, y: x.compare("EQ", y),
    NotEqual=lambda x, y: x.compare("NE", y),
    Less=lambda x, y: x.compare("LT", y),
    LessEqual=lambda x, y: x.compare("LE", y),
    Greater=lambda x, y: x.compare("GT", y),
    GreaterEqual=lambda x, y: x.compare("GE", y),
    SelectV2=lambda condition, x, y: condition.select(x, y),
)


@OPERATORS.of("Cast")
def cast(x: Tensor, *, DstT: ir.Type, Truncate: bool = False) -> Tensor:
    """`Truncate` clears the 29 bits that a float32 lacks. Between the other supported types it has no effect."""
    if Truncate and (x.element, DstT) == (ir.F64, ir.F32):
        bits = x.bitcast(ir.I64).apply(mhlo.AndOp, -(2**29))
        x = x.compare("EQ", x).select(bits.bitcast(ir.F64), x)
    return x.to(DstT)


def _reduction(reduce: Callable[[Tensor, Sequence[int], bool], Tensor]) -> Handler:
    return lambda x, axes, *, keep_dims=False: reduce(x, x.integers(axes, "reduction_indices"), keep_dims)


def _arg_reduction(reduce: Callable[[Tensor, Sequence[int], bool], Tensor]) -> Handler:
    def handler(x: Tensor, dimension: Tensor, *, output_type: ir.Type = ir.I64) -> Tensor:
        (axis,) = x.counted(x.integers(dimension, "dimension"), 1, "dimension")
        return reductions.position_of(x, reduce(x, [axis], True), axis, keep=False).to(output_type)

    return handler


OPERATORS.update(
    Sum=_reduction(reductions.total),
    Mean=_reduction(reductions.mean),
    Max=_reduction(reductions.maximum),
    Min=_reduction(reductions.minimum),
    Prod=_reduction(reductions.product),
    ArgMax=_arg_reduction(reductions.maximum),
    ArgMin=_arg_reduction(reductions.minimum),
)
