"""The windows and axes that tfl ops describe with their attributes and operands."""

from __future__ import annotations

from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.windows import Window


def window_of(op: tfl.Conv2dOp | tfl.DepthwiseConv2dOp | tfl.AveragePool2dOp | tfl.MaxPool2dOp) -> Window:
    """SAME pads so that the output is the input divided by the stride, with the odd cell at the end."""
    stride = (op.stride_h, op.stride_w)
    if isinstance(op, tfl.Conv2dOp | tfl.DepthwiseConv2dOp):
        window = Window(op.filter.shape[1:3], stride, (op.dilation_h_factor, op.dilation_w_factor))
    else:
        window = Window((op.filter_height, op.filter_width), stride)
    if min(*window.size, *window.stride, *window.dilation) < 1:
        raise op.error("needs a positive filter size, stride and dilation")
    if op.padding == "VALID":
        return window
    totals = [
        max(span - 1 - (size - 1) % step, 0)
        for size, step, span in zip(op.input.shape[1:3], stride, window.span, strict=True)
    ]
    return window._replace(before=[total // 2 for total in totals], after=[total - total // 2 for total in totals])


def reduced_axes(op: tfl.MeanOp) -> tuple[int, ...]:
    rank, axes = op.input.shaped.rank, op.axis.constant
    if axes is None or not all(-rank <= axis < rank for axis in axes.flat):
        raise op.error(f"needs constant axes within rank {rank}")
    return tuple(sorted({int(axis) % rank for axis in axes.flat}))
