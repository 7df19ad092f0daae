"""Merges a `tfl.pad` into the padding of a convolution."""

from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions.layers import window_of


def is_image_padding(pad: tfl.PadOp) -> bool:
    """Whether it pads the height and the width alone."""
    return pad.input.shape[::3] == pad.output.shape[::3] and pad.input.shaped.element == pad.output.shaped.element


def merged(op: tfl.Conv2dOp | tfl.DepthwiseConv2dOp, pad: tfl.PadOp) -> tuple[int, ...]:
    assert pad.paddings.known is not None
    rows, columns = window_of(op, op.input.shape, op.filter.shape[1:3])
    top, bottom, left, right = pad.paddings.known.flat[2:6]
    return top + rows.low, bottom + rows.high, left + columns.low, right + columns.high
