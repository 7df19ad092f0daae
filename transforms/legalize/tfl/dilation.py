"""Turns a convolution between SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND, as converters spell dilation, into one op."""

import numpy as np

from qfuse import ir
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.ir.sizes import limits

Convolution = tfl.Conv2dOp | tfl.DepthwiseConv2dOp


def _lifted(values: ir.Array, op: Convolution, rank: int, fill: int) -> ir.Array:
    """Values for the axes of an image of this rank, as values for the height and the width of the op's input."""
    return values if rank == 4 else np.insert(values, int(op.input.shape[1] != 1), fill, axis=0)


def _numbers(value: ir.Value) -> ir.Array:
    assert value.known is not None
    return value.known


def _padding(spread: tfl.SpaceToBatchNdOp, gather: tfl.BatchToSpaceNdOp) -> ir.Array:
    return np.asarray(_numbers(spread.paddings).reshape(-1, 2) - _numbers(gather.crops).reshape(-1, 2))


def is_dilation(spread: tfl.SpaceToBatchNdOp, op: Convolution, gather: tfl.BatchToSpaceNdOp) -> bool:
    """Hybrid weights do not qualify: their input is quantized sample by sample."""
    steps = op.stride_h, op.stride_w, op.dilation_h_factor, op.dilation_w_factor
    plain = steps == (1, 1, 1, 1) and op.padding == "VALID" and not op.explicit_padding
    is_hybrid = (
        isinstance(op.input.shaped.element, ir.FloatType) and op.filter.shaped.element != op.input.shaped.element
    )
    rank, sides = len(spread.input.shape), ((spread.output, op.input), (gather.input, op.output))
    moved = ((spread.input, op.input), (gather.output, op.output))
    return (
        plain
        and not is_hybrid
        and len(gather.input.shape) == rank
        and all(_shape_in(op, outer.shape) == inner.shape for outer, inner in sides)
        and all(outer.shaped.element == inner.shaped.element for outer, inner in moved)
        and np.array_equal(_numbers(spread.block_shape), _numbers(gather.block_shape))
        and all(limits(amount)[0] >= 0 for amount in _padding(spread, gather).flat)
    )


def _shape_in(op: Convolution, shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[0], *_lifted(np.array(shape[1:-1]), op, len(shape), 1).tolist(), shape[-1]


def _reshape(builder: ir.Builder, value: ir.Value, shape: tuple[int, ...]) -> ir.Value:
    if value.shape == shape:
        return value
    sizes = ir.DenseElements.of(shape, ir.I32)
    given = builder.value(tfl.PseudoConstOp(sizes.type, value=sizes))
    return builder.value(tfl.ReshapeOp(value, given, ir.TensorType(shape, value.shaped.element)))


def dilate(
    rewriter: ir.Rewriter, spread: tfl.SpaceToBatchNdOp, op: Convolution, gather: tfl.BatchToSpaceNdOp
) -> ir.Value:
    rank, image = len(spread.input.shape), _reshape(rewriter, spread.input, _shape_in(op, spread.input.shape))
    type = ir.TensorType(_shape_in(op, gather.output.shape), op.output.shaped.element)
    dilated = op.create([image, *op.operands[1:]], [type], dict(op.attributes))
    dilated.dilation_h_factor, dilated.dilation_w_factor = _lifted(_numbers(spread.block_shape), op, rank, 1).tolist()
    dilated.explicit_padding = tuple(_lifted(_padding(spread, gather), op, rank, 0).ravel().tolist())
    result = rewriter.value(dilated)
    dilated.location = op.location
    return _reshape(rewriter, result, gather.output.shape)
