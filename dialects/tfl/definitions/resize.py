"""Ops that resample the height and the width of an image."""

import functools

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays.geometry import resize_ratio, resize_source
from qfuse.dialects.arrays.loops import Formula
from qfuse.dialects.linalg.layers import Sampling, resample
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions.pools import LONGEST_SIDE
from qfuse.dialects.tfl.definitions.table import REALS, Definitions, require_rank
from qfuse.dialects.tfl.formats import INT32, Format, require
from qfuse.dialects.tfl.tensors import Held

defines = Definitions()

# Signed integers are resampled at positions with this many fractional bits.
_BITS = 10
_FEW_CHANNELS = 24


def _new_sizes(x: Held, size: Held) -> dict[int, int]:
    require_rank("input", x, 4)
    pixels = size.listed("size", 2)
    fits = all(ir.at_most(1, n) and ir.at_most(n, LONGEST_SIDE) for n in pixels)
    require(fits, f"needs a size between 1 and 2^24, not {pixels}")
    return dict(enumerate(pixels, 1))


def _resampled(x: Held, samplings: dict[int, Sampling], format: Format, blend: Formula) -> Held:
    shape = [samplings[axis].size if axis in samplings else size for axis, size in enumerate(x.shape)]
    resized = x.derive(shape, format.held, lambda _: resample(x.builder, x.value, samplings, format.held, blend))
    return resized.viewed(format)


@defines(REALS, tfl.ResizeNearestNeighborOp)
def nearest_neighbor(op: tfl.ResizeNearestNeighborOp, _out: Format, x: Held, size: Held) -> Held:
    def source(old: int, new: int, at: Scalar) -> Scalar:
        place: Scalar = resize_source(at.to(ir.F32), old, new, op.align_corners, op.half_pixel_centers)
        return place.apply(math.RoundOp if op.align_corners else math.FloorOp).to(ir.I64).minimum(old - 1)

    sizes = _new_sizes(x, size).items()
    samplings = {axis: Sampling(new, [functools.partial(source, x.shape[axis], new)]) for axis, new in sizes}
    return _resampled(x, samplings, x.format, lambda value: value)


def _neighbours(op: tfl.ResizeBilinearOp, old: int, new: int, in_floats: bool) -> Sampling:
    """An output reads the input before it and the one after it. The weight is that of the second."""
    unit, (source, result), centred = 1 << _BITS, resize_ratio(old, new, op.align_corners), op.half_pixel_centers

    def place(at: Scalar) -> Scalar:
        if in_floats:
            real: Scalar = resize_source(at.to(ir.F32), old, new, op.align_corners, centred)
            return real - 0.5 * centred
        step = (source * unit + result // 2) // result
        return at * step + (step // 2 - unit // 2) * centred

    def before(at: Scalar) -> Scalar:
        return (place(at).apply(math.FloorOp).to(ir.I64) if in_floats else place(at) >> _BITS).clip(0, old - 1)

    def after(at: Scalar) -> Scalar:
        return (place(at).apply(math.CeilOp).to(ir.I64) if in_floats else -(-place(at) >> _BITS)).clip(0, old - 1)

    def weight(at: Scalar) -> Scalar:
        return place(at) - (before(at).to(ir.F32) if in_floats else before(at) << _BITS)

    return Sampling(new, [before, after], [weight], ir.F32 if in_floats else ir.I32)


@defines(REALS, tfl.ResizeBilinearOp)
def bilinear(op: tfl.ResizeBilinearOp, _out: Format, x: Held, size: Held) -> Held:
    require(not (op.align_corners and op.half_pixel_centers), "cannot both align corners and centre pixels")
    format, in_floats = x.format, x.is_float or bool(x.format.offset)
    samplings = {axis: _neighbours(op, x.shape[axis], new, in_floats) for axis, new in _new_sizes(x, size).items()}
    if not in_floats and ir.typical(samplings[1].size) > ir.typical(x.shape[1]):
        return _enlarge(x, samplings[1], samplings[2])

    def blend(*entries: Scalar) -> Scalar:
        top, bottom, (down, across) = entries[:2], entries[2:4], entries[4:]
        if not in_floats:
            return _mix_rows(format, _mix(top[0], top[1], across), _mix(bottom[0], bottom[1], across), down)
        terms = []
        for column, column_weight in enumerate((1 - across, across)):
            for row, row_weight in ((top, 1 - down), (bottom, down)):
                value = row[column].to(ir.F32)
                terms.append((value + format.offset if format.offset else value) * row_weight * column_weight)
        total = sum(terms[1:], terms[0])
        return total if format.is_float else ((total + 0.5).to(ir.I32) - format.offset).to(ir.I8)

    return _resampled(x, samplings, format, blend)


def _mix(first: Scalar, second: Scalar, weight: Scalar, wide: ir.Type = ir.I32) -> Scalar:
    first = first.to(wide)
    return (first << _BITS) + (second.to(wide) - first) * weight.to(wide)


def _mix_rows(format: Format, upper: Scalar, lower: Scalar, down: Scalar) -> Scalar:
    """Rounds ties away from zero."""
    total = _mix(upper, lower, down, ir.I32 if format.held == ir.I8 else ir.I64)
    return ((total + (total >> 31 if format.held == ir.I8 else total >> 63) + 2**19) >> 2 * _BITS).to(format.held)


def _enlarge(x: Held, rows: Sampling, columns: Sampling) -> Held:
    """Each row of the input is resampled once, for all the output's rows that lie next to it."""
    (batch, height, _, depth), wide = x.shape, _resampled(x, {2: columns}, INT32, _mix)
    # A few channels would leave vectors half empty, so then a whole row counts as the channels of one pixel.
    if ir.typical(depth) < _FEW_CHANNELS:
        wide = wide.reshape([batch, height, 1, columns.size * depth])
    tall = _resampled(wide, {1: rows}, x.format, functools.partial(_mix_rows, x.format))
    return tall.reshape([batch, rows.size, columns.size, depth])
