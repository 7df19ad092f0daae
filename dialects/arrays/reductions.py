"""Reductions along axes, and pools."""

import functools
import math
import operator
from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays import control, loops, movement, serial
from qfuse.dialects.arrays.geometry import Window, WindowAxis, output_sizes
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo import scalars
from qfuse.dialects.hlo.attributes import dense
from qfuse.dialects.hlo.trace import BinaryOp, combining
from qfuse.dialects.linalg.builders import at


def _extremes(element: ir.Type) -> tuple[float, float]:
    return element.limits if isinstance(element, ir.IntegerType) else (-math.inf, math.inf)


def _reduce(x: Tensor, axes: Sequence[int], keep: bool, combine: BinaryOp, start: float) -> Tensor:
    reduced = sorted(set(map(x.axis, axes)))
    if not reduced:
        return x
    type = x.typed([size for axis, size in enumerate(x.shape) if axis not in reduced])
    body = combining(x.builder, combine, x.element)
    result = x.emit(mhlo.ReduceOp([x.value, x.like(start).value], [type], dimensions=dense(reduced), body=body))
    return movement.unsqueeze(result, reduced) if keep else result


def total(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    return _reduce(x, axes, keep, mhlo.AddOp, 0)


def product(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    return _reduce(x, axes, keep, mhlo.MultiplyOp, 1)


def maximum(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    return _reduce(x, axes, keep, mhlo.MaximumOp, _extremes(x.element)[0])


def minimum(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    return _reduce(x, axes, keep, mhlo.MinimumOp, _extremes(x.element)[1])


def mean(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    reduced = sorted(set(map(x.axis, axes)))
    wide = x if x.is_float else x.to(ir.I64)
    result = (total(wide, reduced, False) / math.prod(x.shape[axis] for axis in reduced)).to(x.element)
    return movement.unsqueeze(result, reduced) if keep else result


def running(x: Tensor, axis: int, operation: str, start: Tensor, exclusive: bool, reverse: bool) -> Tensor:
    """Such as `numpy.cumsum`, for the mhlo op of this name. An `exclusive` total leaves out its own element."""
    axis, combine = x.axis(axis), functools.partial(scalars.arithmetic, operation)
    if 0 in x.shape:
        return x
    if axis == x.rank - 1:
        flat = x.reshape([math.prod(x.shape[:-1]), x.shape[-1]])
        return _running_in_rows(flat, combine, start, exclusive, reverse).reshape(x.shape)

    def step(before: Tensor, row: Tensor) -> Sequence[Tensor]:
        return (after := loops.elementwise(x.element, combine, before, row)), before if exclusive else after

    rows = movement.move_axis(x, axis, 0)
    return movement.move_axis(control.scan([rows], [start.broadcast_to(rows.shape[1:])], step, reverse)[1], 0, axis)


def _running_in_rows(x: Tensor, combine: loops.Formula, start: Tensor, exclusive: bool, reverse: bool) -> Tensor:
    (source, first), (count, length) = serial.enter(x, start), x.shape

    def of_row(row: Scalar, totals: Scalar) -> Sequence[Scalar]:
        def step(counter: Scalar, totals: Scalar, before: Scalar) -> Sequence[Scalar]:
            after = combine(before, at(source, row, place := -1 - counter + length if reverse else counter))
            return serial.put(totals, before if exclusive else after, row, place), after

        return serial.count(length, [totals, at(first)], step)[:1]

    return x.holding(serial.count(count, [serial.unset(source, x.shape, x.element)], of_row)[0].value)


def position_of(x: Tensor, extreme: Tensor, axis: int, keep: bool, last: bool = False) -> Tensor:
    """Where along an axis `x` first, or last, equals its `extreme`. A NaN counts as the extreme."""
    found = x.compare("EQ", extreme).apply(mhlo.OrOp, x.compare("NE", x))
    otherwise = x.sizes(0 if last else x.shape[axis] - 1, ir.I32)
    positions = found.select(movement.iota(x, x.shape, x.axis(axis), ir.I32), otherwise)
    return (maximum if last else minimum)(positions, [axis], keep).to(ir.I64)


def _pool(x: Tensor, window: Window, first_axis: int, combine: BinaryOp, start: float) -> Tensor:
    if not window or x.rank != len(window) + 2:
        raise x.error(f"a window of {len(window)} axes cannot move over a tensor of rank {x.rank}")
    if any(max(axis.low, axis.high) >= axis.span for axis in window):
        raise x.error("the padding must be smaller than the window")
    whole = [*[WindowAxis(1)] * first_axis, *window, *[WindowAxis(1)] * (2 - first_axis)]
    shape, image = list(x.shape), slice(first_axis, first_axis + len(window))
    shape[image] = output_sizes(window, shape[image], x.builder.location)
    return x.emit(
        mhlo.ReduceWindowOp(
            [x.value, x.like(start).value],
            [x.typed(shape)],
            window_dimensions=dense([axis.size for axis in whole]),
            window_strides=dense([axis.stride for axis in whole]),
            window_dilations=dense([axis.dilation for axis in whole]),
            padding=dense([(axis.low, axis.high) for axis in whole]),
            body=combining(x.builder, combine, x.element),
        )
    )


def max_pool(x: Tensor, window: Window, first_axis: int) -> Tensor:
    """The window moves over the axes from `first_axis` on: 1 for channels last, 2 for channels first."""
    return _pool(x, window, first_axis, mhlo.MaximumOp, _extremes(x.element)[0])


def sum_pool(x: Tensor, window: Window, first_axis: int) -> Tensor:
    return _pool(x, window, first_axis, mhlo.AddOp, 0)


def average_pool(x: Tensor, window: Window, first_axis: int, counted: Window | None = None) -> Tensor:
    """Padding is left out of the count, apart from as much of it as `counted` has."""
    sums = sum_pool(x, window, first_axis)
    axes = range(first_axis, first_axis + len(window))
    counts = []
    for index, axis, margins in zip(axes, window, counted or [WindowAxis(1)] * len(window), strict=True):
        if (axis.low, axis.high) == (margins.low, margins.high):
            counts.append(x.like(axis.size, ir.I64))
            continue
        positions = movement.iota(x, [sums.shape[index]], 0, ir.I64)
        cells = axis.cells(positions, -margins.low, x.shape[index] + margins.high)
        counts.append(cells.reshape([-1, *[1] * (axes[-1] - index)]))
    table = functools.reduce(operator.mul, counts).to(x.element)
    return sums / table.broadcast_to(sums.shape, axes[len(axes) - table.rank :])
