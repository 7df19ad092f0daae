"""Ops that resample the height and the width of an image."""

from collections.abc import Callable

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.linalg.builders import loop_index
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions.layers import LONGEST_SIDE
from qfuse.dialects.tfl.definitions.table import REALS, Definitions, require_rank
from qfuse.dialects.tfl.formats import FLOAT, INT32, Format, require
from qfuse.dialects.tfl.tensors import Tensor, at, elementwise

defines = Definitions()
Resize = tfl.ResizeBilinearOp | tfl.ResizeNearestNeighborOp

# Signed integers are resampled at positions with this many fractional bits.
_BITS = 10
_FEW_CHANNELS = 24


def _resized_shape(x: Tensor, size: Tensor) -> tuple[int, ...]:
    require_rank("input", x, 4)
    pixels = size.integers("size", 2)
    require(
        all(ir.at_most(1, n) and ir.at_most(n, LONGEST_SIDE) for n in pixels),
        f"needs a size between 1 and 2^24, not {pixels}",
    )
    return (x.shape[0], *pixels, x.shape[3])


def _ratio(op: Resize, old: int, new: int) -> tuple[int, int]:
    return (old - 1, new - 1) if op.align_corners and ir.at_most(2, new) else (old, new)


def _float_position(op: Resize, old: int, new: int, position: Scalar) -> Scalar:
    source, result = (position.like(size).to(ir.F32) for size in _ratio(op, old, new))
    return (position.to(ir.F32) + 0.5 * op.half_pixel_centers) * (source / result)


def _along(axis: int, x: Tensor, new: int, format: Format, formula: Callable[[Scalar], Scalar]) -> Tensor:
    """A formula of the output's position along an axis."""
    return x.table([new, *[1] * (3 - axis)], format, lambda position, *_: formula(position).to(format.held))


def _pixel(image: Scalar, row: Scalar, column: Scalar) -> Scalar:
    return at(image, loop_index(row, 0), row, column, loop_index(row, 3))


@defines(REALS, tfl.ResizeNearestNeighborOp)
def nearest_neighbor(op: tfl.ResizeNearestNeighborOp, _out: Format, x: Tensor, size: Tensor) -> Tensor:
    shape, rounded = _resized_shape(x, size), math.RoundOp if op.align_corners else math.FloorOp

    def nearest(axis: int) -> Tensor:
        old, new = x.shape[axis], shape[axis]
        return _along(
            axis, x, new, INT32, lambda at: _float_position(op, old, new, at).apply(rounded).to(ir.I64).minimum(old - 1)
        )

    sources = map(nearest, (1, 2))
    return elementwise(
        x.format, lambda row, column, image: _pixel(image, row, column), *sources, reads=[x], shape=shape
    )


def _neighbours(op: Resize, x: Tensor, axis: int, new: int, in_floats: bool) -> list[Tensor]:
    """For each output position: the input position before it, the one after it, and the weight of the second."""
    old, unit, (source, result) = x.shape[axis], 1 << _BITS, _ratio(op, x.shape[axis], new)

    def place(at: Scalar) -> Scalar:
        if in_floats:
            return _float_position(op, old, new, at) - 0.5 * op.half_pixel_centers
        step = (source * unit + result // 2) // result
        return at * step + (step // 2 - unit // 2) * op.half_pixel_centers

    def before(at: Scalar) -> Scalar:
        return (place(at).apply(math.FloorOp).to(ir.I64) if in_floats else place(at) >> _BITS).clip(0, old - 1)

    def after(at: Scalar) -> Scalar:
        return (place(at).apply(math.CeilOp).to(ir.I64) if in_floats else -(-place(at) >> _BITS)).clip(0, old - 1)

    def weight(at: Scalar) -> Scalar:
        return place(at) - (before(at).to(ir.F32) if in_floats else before(at) << _BITS)

    formats = INT32, INT32, FLOAT if in_floats else INT32
    return [_along(axis, x, new, *each) for each in zip(formats, (before, after, weight), strict=True)]


@defines(REALS, tfl.ResizeBilinearOp)
def bilinear(op: tfl.ResizeBilinearOp, _out: Format, x: Tensor, size: Tensor) -> Tensor:
    require(not (op.align_corners and op.half_pixel_centers), "cannot both align corners and centre pixels")
    shape, format = _resized_shape(x, size), x.format
    in_floats = format.is_float or bool(format.offset)
    rows, columns = (_neighbours(op, x, axis, shape[axis], in_floats) for axis in (1, 2))
    if not in_floats and ir.typical(shape[1]) > ir.typical(x.shape[1]):
        return _enlarge(x, shape, rows, columns)

    def formula(
        top: Scalar, bottom: Scalar, down: Scalar, left: Scalar, right: Scalar, across: Scalar, image: Scalar
    ) -> Scalar:
        if not in_floats:
            ends = (_mix(_pixel(image, row, left), _pixel(image, row, right), across) for row in (top, bottom))
            return _mix_rows(format, next(ends), next(ends), down)
        terms = []
        for column, column_weight in ((left, 1 - across), (right, across)):
            for row, row_weight in ((top, 1 - down), (bottom, down)):
                value = _pixel(image, row, column).to(ir.F32)
                terms.append((value + format.offset if format.offset else value) * row_weight * column_weight)
        total = sum(terms[1:], terms[0])
        return total if format.is_float else ((total + 0.5).to(ir.I32) - format.offset).to(ir.I8)

    return elementwise(format, formula, *rows, *columns, reads=[x], shape=shape)


def _mix(first: Scalar, second: Scalar, weight: Scalar, wide: ir.Type = ir.I32) -> Scalar:
    first = first.to(wide)
    return (first << _BITS) + (second.to(wide) - first) * weight.to(wide)


def _mix_rows(format: Format, upper: Scalar, lower: Scalar, down: Scalar) -> Scalar:
    """Rounds ties away from zero."""
    total = _mix(upper, lower, down, ir.I32 if format.held == ir.I8 else ir.I64)
    return ((total + (total >> 31 if format.held == ir.I8 else total >> 63) + 2**19) >> 2 * _BITS).to(format.held)


def _enlarge(x: Tensor, shape: tuple[int, ...], rows: list[Tensor], columns: list[Tensor]) -> Tensor:
    """Each row of the input is resampled once, for all the output's rows that lie next to it."""

    def across(left: Scalar, right: Scalar, weight: Scalar, image: Scalar) -> Scalar:
        row = loop_index(left, 1)
        return _mix(_pixel(image, row, left), _pixel(image, row, right), weight)

    def down(top: Scalar, bottom: Scalar, weight: Scalar, image: Scalar) -> Scalar:
        column = loop_index(top, 2)
        return _mix_rows(x.format, _pixel(image, top, column), _pixel(image, bottom, column), weight)

    wide = elementwise(INT32, across, *columns, reads=[x], shape=(*x.shape[:2], *shape[2:]))
    # A few channels would leave vectors half empty, so then a whole row counts as the channels of one pixel.
    row = (1, shape[2] * shape[3]) if ir.typical(shape[3]) < _FEW_CHANNELS else shape[2:]
    wide = wide.reshape(*x.shape[:2], *row)
    return elementwise(x.format, down, *rows, reads=[wide], shape=(*shape[:2], *row)).reshape(*shape)
