"""Ops that resample the height and the width of an image."""

from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.linalg.builders import loop_index
from qfuse.dialects.math.semantics import round_half_away
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions.layers import LONGEST_SIDE
from qfuse.dialects.tfl.definitions.table import REALS, Definitions, require_rank
from qfuse.dialects.tfl.formats import FLOAT, INT32, Format, require
from qfuse.dialects.tfl.tensors import Tensor, at, elementwise

defines = Definitions()
Resize = tfl.ResizeBilinearOp | tfl.ResizeNearestNeighborOp

# Signed integers are resampled at positions with this many fractional bits.
_BITS = 10


def _resized_shape(x: Tensor, size: Tensor) -> tuple[int, ...]:
    require_rank("input", x, 4)
    pixels = size.integers("size", 2)
    require(min(pixels) > 0 and max(pixels) <= LONGEST_SIDE, f"needs a size between 1 and 2^24, not {pixels}")
    return (x.shape[0], *pixels, x.shape[3])


def _ratio(op: Resize, old: int, new: int) -> tuple[int, int]:
    return (old - 1, new - 1) if op.align_corners and new > 1 else (old, new)


def _float_positions(op: Resize, old: int, new: int) -> Any:
    source, result = np.array(_ratio(op, old, new), np.float32)
    return (np.arange(new, dtype=np.float32) + 0.5 * op.half_pixel_centers) * (source / result)


def _along(axis: int, x: Tensor, values: ir.Array, format: Format) -> Tensor:
    return x.beside(values.reshape(-1, *[1] * (3 - axis)), format)


def _pixel(image: Scalar, row: Scalar, column: Scalar) -> Scalar:
    return at(image, loop_index(row, 0), row, column, loop_index(row, 3))


@defines(REALS, tfl.ResizeNearestNeighborOp)
def nearest_neighbor(op: tfl.ResizeNearestNeighborOp, _out: Format, x: Tensor, size: Tensor) -> Tensor:
    shape, rounded = _resized_shape(x, size), round_half_away if op.align_corners else np.floor
    sources = [
        _along(axis, x, np.minimum(rounded(_float_positions(op, x.shape[axis], shape[axis])), x.shape[axis] - 1), INT32)
        for axis in (1, 2)
    ]
    return elementwise(
        x.format, lambda row, column, image: _pixel(image, row, column), *sources, reads=[x], shape=shape
    )


def _neighbours(op: Resize, x: Tensor, axis: int, new: int, in_floats: bool) -> list[Tensor]:
    """For each output position: the input position before it, the one after it, and the weight of the second."""
    old = x.shape[axis]
    if in_floats:
        unit, position = 1, _float_positions(op, old, new) - 0.5 * op.half_pixel_centers
    else:
        source, result = _ratio(op, old, new)
        unit, step = 1 << _BITS, ((source << _BITS) + result // 2) // result
        position = np.arange(new) * step + (step // 2 - unit // 2) * op.half_pixel_centers
    before, after = (position // unit).clip(0, old - 1), (-(-position // unit)).clip(0, old - 1)
    weight = _along(axis, x, position - before * unit, FLOAT if in_floats else INT32)
    return [_along(axis, x, before, INT32), _along(axis, x, after, INT32), weight]


@defines(REALS, tfl.ResizeBilinearOp)
def bilinear(op: tfl.ResizeBilinearOp, _out: Format, x: Tensor, size: Tensor) -> Tensor:
    require(not (op.align_corners and op.half_pixel_centers), "cannot both align corners and centre pixels")
    shape, format = _resized_shape(x, size), x.format
    in_floats = format.is_float or bool(format.offset)
    wide, unit = (ir.F32, 1) if in_floats else (ir.I32 if format.held == ir.I8 else ir.I64, 1 << _BITS)

    def formula(
        top: Scalar, bottom: Scalar, down: Scalar, left: Scalar, right: Scalar, across: Scalar, image: Scalar
    ) -> Scalar:
        terms = []
        for column, column_weight in ((left, unit - across), (right, across)):
            for row, row_weight in ((top, unit - down), (bottom, down)):
                value = _pixel(image, row, column).to(wide)
                terms.append(
                    (value + format.offset if format.offset else value) * row_weight.to(wide) * column_weight.to(wide)
                )
        total = sum(terms[1:], terms[0])
        if in_floats:
            return total if format.is_float else ((total + 0.5).to(ir.I32) - format.offset).to(ir.I8)
        return ((total + (total < 0).select(total.like(2**19 - 1), 2**19)) >> 2 * _BITS).to(format.held)

    neighbours = [tensor for axis in (1, 2) for tensor in _neighbours(op, x, axis, shape[axis], in_floats)]
    return elementwise(format, formula, *neighbours, reads=[x], shape=shape)
