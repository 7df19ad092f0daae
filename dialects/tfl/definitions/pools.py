"""Ops that fold each window of an image."""

from collections.abc import Callable
from typing import Any

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays.geometry import Window, WindowAxis
from qfuse.dialects.linalg.layers import by_cell_count
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions import weighted
from qfuse.dialects.tfl.definitions.layers import window_of
from qfuse.dialects.tfl.definitions.table import (
    FLOATS,
    REALS,
    Definitions,
    require_alike,
    require_rank,
)
from qfuse.dialects.tfl.formats import FLOAT, INT32, Format, require
from qfuse.dialects.tfl.sums import pool, sum_windows
from qfuse.dialects.tfl.tensors import Held, elementwise

defines = Definitions()

# A sum of this many bytes, times a reciprocal of this many bits, fits 32 bits and errs by less than 1 / (2 * cells).
_MOST_CELLS = 128
_RECIPROCAL_BITS = 23
LONGEST_SIDE = 2**24


def _pool_window(op: Any, out: Format, x: Held) -> Window:
    require_rank("input", x, 4)
    require_alike(x.format, out)
    window = window_of(op, x.shape, (op.filter_height, op.filter_width))
    sides = *x.shape[1:3], op.filter_height, op.filter_width
    require(all(ir.at_most(size, LONGEST_SIDE) for size in sides), "has an image or a window wider than 2^24")
    return window


@defines(REALS, tfl.MaxPool2dOp)
def max_pool_2d(op: tfl.MaxPool2dOp, out: Format, x: Held) -> Held:
    return weighted.activate(pool("max", out, x, _pool_window(op, out, x)), op.fused_activation_function)


def _by_count(x: Held, window: Window, format: Format, formula: Callable[[Scalar], Scalar]) -> Held:
    """A formula of how many of each window's cells lie inside the image. It broadcasts to the output."""
    return x.holding(by_cell_count(x.builder, x.value, window, format.held, formula)).viewed(format)


def _average(op: Any, out: Format, x: Held, divide: Callable[[Scalar, Scalar], Scalar]) -> Held:
    """`divide` takes a window's sum, and the number of its cells that lie inside the image."""
    window, format = _pool_window(op, out, x), FLOAT if out.is_float else INT32
    sums = pool("sum", format, x, window)

    def formula(total: Scalar, count: Scalar) -> Scalar:
        return out.activate(divide(total, count), op.fused_activation_function)

    return elementwise(out, formula, sums, _by_count(x, window, format, lambda count: count))


def _average_bytes(op: tfl.AveragePool2dOp, out: Format, x: Held, window: Window) -> Held:
    """Divides by multiplying with a fixed-point reciprocal of the count.

    The reciprocal is slightly too large, so that ties go away from zero.
    """

    def reciprocal_of(count: Scalar) -> Any:
        return 2**_RECIPROCAL_BITS / count + 1

    def start_of(count: Scalar) -> Any:
        return (x.format.zero_point + out.offset) * count * reciprocal_of(count) + 2 ** (_RECIPROCAL_BITS - 1)

    def formula(total: Scalar, reciprocal: Scalar, start: Scalar) -> Scalar:
        mean = ((total * reciprocal + start) >> _RECIPROCAL_BITS) - out.offset
        return mean.clip(*out.activation_limits(op.fused_activation_function)).to(out.held)

    return elementwise(
        out, formula, sum_windows(x, window), *(_by_count(x, window, INT32, each) for each in (reciprocal_of, start_of))
    )


@defines(REALS, tfl.AveragePool2dOp)
def average_pool_2d(op: tfl.AveragePool2dOp, out: Format, x: Held) -> Held:
    window = _pool_window(op, out, x)
    cells, pixels = op.filter_height * op.filter_width, tuple(map(WindowAxis.output_size, window, x.shape[1:]))
    if out.held == ir.I8 and x.size and cells <= _MOST_CELLS and pixels != (1, 1):
        return _average_bytes(op, out, x, window)

    def divide(total: Scalar, count: Scalar) -> Scalar:
        if out.is_float:
            return total / count
        half = count >> 1
        if out.offset:
            return ((total + count * out.offset + half) / count - out.offset).to(out.held)
        return ((total > 0).select(total + half, total - half) / count).to(out.held)

    return _average(op, out, x, divide)


@defines(FLOATS, tfl.L2Pool2dOp)
def l2_pool_2d(op: tfl.L2Pool2dOp, out: Format, x: Held) -> Held:
    squares = elementwise(FLOAT, lambda value: value * value, x)
    return _average(op, out, squares, lambda total, count: (total / count).apply(math.SqrtOp))
