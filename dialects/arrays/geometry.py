"""How the window of a convolution or a pool moves over an image of any rank, and where a resize samples it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from qfuse import ir
from qfuse.ir import limits


class WindowAxis(NamedTuple):
    """How a window moves along one dimension. `base_dilation` spreads the input out before it is padded."""

    size: int
    stride: int = 1
    low: int = 0
    high: int = 0
    base_dilation: int = 1
    dilation: int = 1

    @property
    def span(self) -> int:
        return spread(self.size, self.dilation)

    def output_size(self, size: int) -> int:
        if ir.DYNAMIC in (size, self.size):
            return ir.DYNAMIC
        # Such an axis is a pool's batch, which may be empty.
        if self == WindowAxis(1):
            return size
        padded = self.low + spread(size, self.base_dilation) + self.high
        return (padded - self.span) // self.stride + 1 if padded and ir.at_most(self.span, padded) else 0

    def cells(self, position: Any, start: int, stop: int) -> Any:
        """How many cells of the window at an output's position, which is traced, lie from `start` up to `stop`."""
        corner = position * self.stride - self.low
        before, upto = ((-corner + limit).clip(0, self.span) for limit in (start, stop))
        if self.dilation == 1:
            return upto - before
        return (upto + (self.dilation - 1)) / self.dilation - (before + (self.dilation - 1)) / self.dilation


def spread(size: int, step: int) -> int:
    """The extent of `size` elements that lie `step` apart."""
    return (size - 1) * step + 1 if step == 1 or ir.at_most(1, size) else 0


Window = Sequence[WindowAxis]


def over_all_axes(window: Window) -> Window:
    """The window of an image, with axes for its batch and its channels, which are last."""
    return [WindowAxis(1), *window, WindowAxis(1)]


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


def resize_ratio(old: int, new: int, align_corners: bool) -> tuple[int, int]:
    """The lengths that TensorFlow and LiteRT lay over each other."""
    return (old - 1, new - 1) if align_corners and ir.at_most(2, new) else (old, new)


def resize_source(position: Any, old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Any:
    """Where they put an output's position, a traced float32: counted from the input's edge if centres are at halves."""
    source, result = map(position.like, resize_ratio(old, new, align_corners))
    return (position + half_pixel_centers / 2) * (source / result)
