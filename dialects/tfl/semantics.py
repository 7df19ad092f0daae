"""What the tfl ops mean: the arithmetic of LiteRT's reference kernels."""

from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.semantics import constant
from qfuse.dialects.math.semantics import round_half_away
from qfuse.dialects.semantics import Semantics
from qfuse.dialects.tfl import fixed_point
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl import quantization as q
from qfuse.dialects.tfl.fixed_point import double_round
from qfuse.dialects.tfl.geometry import reduced_axes, window_of
from qfuse.dialects.windows import convolve

SEMANTICS = Semantics()
SEMANTICS.of(tfl.PseudoConstOp)(constant)


def _centred(stored: ir.Array, value: ir.Value) -> ir.Array:
    return stored.astype(np.int64) - q.zero_point(value)


def _activate(op: ir.Operation, stored: ir.Array) -> ir.Array:
    return stored.clip(*q.activation_limits(op.results[0], getattr(op, "fused_activation_function", "NONE")))


def _store(op: ir.Operation, steps: ir.Array) -> ir.Array:
    return _activate(op, steps + q.zero_point(op.results[0]))


@SEMANTICS.of(tfl.Conv2dOp, tfl.DepthwiseConv2dOp)
def convolution(
    op: tfl.Conv2dOp | tfl.DepthwiseConv2dOp, input: ir.Array, filter: ir.Array, bias: ir.Array | int = 0
) -> ir.Array:
    if isinstance(op, tfl.DepthwiseConv2dOp):
        filter = filter.transpose(3, 1, 2, 0)
    sums = convolve(window_of(op), _centred(input, op.input), filter, groups=input.shape[3] // filter.shape[3]) + bias
    return _store(op, double_round(sums, q.Multiplier.of(q.accumulator_scale(op))))


@SEMANTICS.of(tfl.FullyConnectedOp)
def fully_connected(op: tfl.FullyConnectedOp, input: ir.Array, filter: ir.Array, bias: ir.Array | int = 0) -> ir.Array:
    rows = _centred(input, op.input).reshape(-1, filter.shape[1]).astype(np.float64)
    sums = ((rows @ filter.T).astype(np.int64) + bias).astype(np.int32)
    return _store(op, round_half_away(sums * q.accumulator_scale(op))).reshape(op.output.shape)


@SEMANTICS.of(tfl.AddOp)
def add(op: tfl.AddOp, lhs: ir.Array, rhs: ir.Array) -> ir.Array:
    to_common_lhs, to_common_rhs, to_output = q.add_multipliers(op)
    lhs = double_round(_centred(lhs, op.lhs) << q.ADD_HEADROOM, to_common_lhs)
    rhs = double_round(_centred(rhs, op.rhs) << q.ADD_HEADROOM, to_common_rhs)
    return _store(op, double_round(np.asarray(lhs + rhs), to_output))


@SEMANTICS.of(tfl.AveragePool2dOp)
def average_pool(op: tfl.AveragePool2dOp, input: ir.Array) -> ir.Array:
    window = window_of(op)
    return _activate(op, round_half_away(window.view(input, 0).sum((4, 5)) / window.cell_counts(input.shape)))


@SEMANTICS.of(tfl.MaxPool2dOp)
def max_pool(op: tfl.MaxPool2dOp, input: ir.Array) -> ir.Array:
    return _activate(op, window_of(op).view(input, np.iinfo(input.dtype).min).max((4, 5)))


@SEMANTICS.of(tfl.MeanOp)
def mean(op: tfl.MeanOp, input: ir.Array, _axis: ir.Array) -> ir.Array:
    sums = np.asarray(_centred(input, op.input).sum(reduced_axes(op), keepdims=op.keep_dims))
    return _store(op, double_round(sums, q.mean_multiplier(op)))


@SEMANTICS.of(tfl.ReshapeOp)
def reshape(op: tfl.ReshapeOp, input: ir.Array, *_shape: ir.Array) -> ir.Array:
    return input.reshape(op.output.shape)


@SEMANTICS.of(tfl.SoftmaxOp)
def softmax(op: tfl.SoftmaxOp, input: ir.Array) -> Any:
    distances = input.max(-1, keepdims=True).astype(np.int64) - input
    exponentials = fixed_point.softmax_exponentials(op.beta, q.scale(op.input))[distances]
    total = fixed_point.shift_right(exponentials, fixed_point.SUM_INTEGER_BITS).sum(-1, keepdims=True) & 0xFFFFFFFF
    leading_zeros = 32 - np.frexp(total)[1].astype(np.int64)
    reciprocal = fixed_point.softmax_reciprocal(total, leading_zeros)
    return _store(op, fixed_point.softmax_share(exponentials, reciprocal, leading_zeros))
