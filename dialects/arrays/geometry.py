"""How the window of a convolution or a pool moves over an image of any rank."""

from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects.hlo.attributes import WindowAxis, spread
from qfuse.ir import limits

Window = Sequence[WindowAxis]


def window(
    sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int], pads: Sequence[int], location: ir.Location
) -> Window:
    """`pads` has the amounts before and after each axis in turn. Empty lists stand for the defaults."""
    count = len(sizes)
    strides, dilations, pads = strides or [1] * count, dilations or [1] * count, pads or [0, 0] * count
    if (len(strides), len(dilations), len(pads)) != (count, count, 2 * count):
        raise ir.Error(f"expected strides, dilations and padding for {count} axes", location)
    steps = (*sizes, *strides, *dilations)
    if min(steps, default=1) < 1 or min(pads, default=0) < 0 or max((0, *steps, *pads)) >= limits.ELEMENTS:
        raise ir.Error("a window's size, stride, dilation or padding is out of range", location)
    return list(map(WindowAxis, sizes, strides, pads[::2], pads[1::2], [1] * count, dilations))


def padded_same(window: Window, image: Sequence[int], extra_first: bool = False) -> Window:
    """With the least padding that gives one output for each stride of the image. An odd cell goes last by default."""
    padded = []
    for axis, size in zip(window, image, strict=True):
        extent = spread(size, axis.base_dilation)
        total = ir.maximum(0, (extent - 1) // axis.stride * axis.stride + axis.span - extent)
        low = (total + extra_first) // 2
        padded.append(axis._replace(low=low, high=total - low))
    return padded


def output_sizes(window: Window, image: Sequence[int], location: ir.Location) -> list[int]:
    if len(window) != len(image):
        raise ir.Error(f"a window of {len(window)} axes cannot move over {len(image)}", location)
    sizes = [axis.output_size(size) for axis, size in zip(window, image, strict=True)]
    if 0 in sizes:
        raise ir.Error(f"a window of {[axis.span for axis in window]} does not fit in {list(image)}", location)
    return sizes
