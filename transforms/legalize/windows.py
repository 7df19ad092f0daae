"""Builds loop nests that slide a window over NHWC images."""

from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects.linalg.builders import Body, filled, generic
from qfuse.dialects.tensor.builders import empty, pad, size_of
from qfuse.dialects.windows import Window


def pad_image(builder: ir.Builder, image: ir.Value, window: Window, fill: float) -> ir.Value:
    return pad(builder, image, (0, *window.before, 0), (0, *window.after, 0), fill)


def pixel(window: Window, output: Sequence[ir.AffineExpr], tap: Sequence[ir.AffineExpr]) -> list[ir.AffineExpr]:
    """The row and the column of the padded image that a tap of an output pixel reads."""
    return [output[axis] * window.stride[axis] + tap[axis] * window.dilation[axis] for axis in range(len(output))]


def pool(builder: ir.Builder, image: ir.Value, window: Window, start: float, element: ir.Type, body: Body) -> ir.Value:
    """Folds `body(element, accumulator)` over each window. `start` also pads the image, so it must be neutral."""
    batch, row, column, channel, *tap = ir.dims(6)
    sizes = (size_of(builder, image, 0), *window.output_size(image.shape), size_of(builder, image, 3))
    init = filled(builder, sizes, start, element)
    inputs = [
        (pad_image(builder, image, window, start), (batch, *pixel(window, (row, column), tap), channel)),
        # Only its shape matters: it gives the two inner loops their sizes.
        (empty(builder, window.size, element), tap),
    ]
    return generic(
        builder, inputs, (init, (batch, row, column, channel)), lambda value, _, total: body(value, total), 6
    )
