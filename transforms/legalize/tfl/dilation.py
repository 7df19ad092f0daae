"""Converters spell a dilated convolution as SPACE_TO_BATCH_ND, a plain convolution, and BATCH_TO_SPACE_ND.

These are the conditions and attributes of the rules that make one op of the three.
"""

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
        and all(image_type(op, outer).shape == inner.shape for outer, inner in sides)
        and all(outer.shaped.element == inner.shaped.element for outer, inner in moved)
        and np.array_equal(_numbers(spread.block_shape), _numbers(gather.block_shape))
        and all(limits(amount)[0] >= 0 for amount in _padding(spread, gather).flat)
    )


def image_type(op: Convolution, value: ir.Value) -> ir.TensorType:
    """The type of a value as an image for this convolution. A sequence gets a height or a width of 1."""
    batch, *pixels, channels = value.shape
    pixels = _lifted(np.array(pixels), op, len(value.shape), 1).tolist()
    return ir.TensorType((batch, *pixels, channels), value.shaped.element)


def shape_operand(builder: ir.Builder, type: ir.Type) -> ir.Value:
    assert isinstance(type, ir.TensorType)
    sizes = ir.DenseElements.of(type.shape, ir.I32)
    return builder.value(tfl.PseudoConstOp(sizes.type, value=sizes))


def factor(spread: tfl.SpaceToBatchNdOp, op: Convolution, axis: int) -> int:
    return int(_lifted(_numbers(spread.block_shape), op, len(spread.input.shape), 1)[axis])


def padding(spread: tfl.SpaceToBatchNdOp, op: Convolution, gather: tfl.BatchToSpaceNdOp) -> tuple[int, ...]:
    return tuple(_lifted(_padding(spread, gather), op, len(spread.input.shape), 0).ravel().tolist())
