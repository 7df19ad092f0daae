"""Finds the first k of n elements in some order, in n log k steps, with a heap. Equal elements keep their order."""

import math
from collections.abc import Callable, Sequence

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays import movement, serial
from qfuse.dialects.arrays.serial import Index, put
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo import scalars
from qfuse.dialects.linalg.builders import at

Order = Callable[[Scalar, Scalar], Scalar]
# The low half of a ranking.
POSITION = 2**32 - 1


def sift(heap: Scalar, size: Scalar, hole: Index, item: Scalar, is_before: Order) -> Scalar:
    """Puts an item into a hole, or as far below it as it must go. No item of a heap is before its children."""
    last = (size - 1).maximum(0)

    def later_child(heap: Scalar, parent: Scalar) -> Sequence[Scalar]:
        left = parent * 2 + 1
        first, second = (at(heap, place.minimum(last)) for place in (left, left + 1))
        is_right = is_before(first, second)
        return heap, parent, is_right.select(left + 1, left), is_right.select(second, first)

    heap, hole, *_ = serial.repeat(
        later_child(heap, serial.index(heap, hole)),
        lambda heap, hole, child, value: (child < size) & is_before(item, value),
        lambda heap, hole, child, value: later_child(put(heap, value, hole), child),
    )
    return put(heap, item, hole)


def _first(items: Tensor, count: int, order_in_row: Callable[[Scalar], Order]) -> Tensor:
    """The first items of each row of a matrix, in order."""
    source, zeros = serial.enter(items, items.like(0).broadcast_to([count]))
    size, length = (serial.index(source, each) for each in (count, items.shape[1]))

    def of_row(row: Scalar, heap: Scalar, result: Scalar) -> Sequence[Scalar]:
        is_before = order_in_row(row)

        def add(back: Scalar, heap: Scalar) -> Sequence[Scalar]:
            return [sift(heap, size, place := size - 1 - back, at(source, row, place), is_before)]

        def improve(heap: Scalar, place: Scalar) -> Sequence[Scalar]:
            """Passes over the items that come after all in the heap. The next takes the place of its last."""
            last = at(heap, 0)

            def item(place: Scalar) -> Scalar:
                return at(source, row, place.minimum(length - 1))

            (place,) = serial.repeat(
                [place], lambda place: (place < length) & ~is_before(item(place), last), lambda place: [place + 1]
            )
            return sift(heap, size, 0, (place < length).select(item(place), last), is_before), place + 1

        def take(back: Scalar, heap: Scalar, result: Scalar) -> Sequence[Scalar]:
            result = put(result, at(heap, 0), row, rest := size - 1 - back)
            return sift(heap, rest, 0, at(heap, rest), is_before), result

        (heap,) = serial.count(size, [heap], add)
        if count != items.shape[1]:
            heap, _ = serial.repeat([heap, size], lambda heap, place: place < length, improve)
        return serial.count(size, [heap, result], take)

    room = serial.unset(source, [items.shape[0], count], items.element)
    return Tensor(items.builder, serial.count(items.shape[0], [zeros, room], of_row)[1].value)


def rankings(x: Tensor, descending: bool) -> Tensor:
    """Integers that are in the order of elements of up to 32 bits, with their positions along the last axis below."""
    if x.is_float:
        # Adding 0 makes the two zeros one. NaN counts as the greatest.
        bits = (x.to(ir.F32) + 0).bitcast(ir.I32)
        x = x.compare("EQ", x).select(bits.compare("LT", 0).select(bits.apply(mhlo.XorOp, 2**31 - 1), bits), 2**31 - 1)
    keys = x.to(ir.I64) - (2**31 if x.element == ir.IntegerType(32, "ui") else 0)
    return (-keys - 1 if descending else keys) * (POSITION + 1) + movement.iota(x, x.shape, x.rank - 1, ir.I64)


def _along(keys: Sequence[Tensor], axis: int, count: int, find: Callable[..., Tensor]) -> Tensor:
    moved = [movement.move_axis(each, axis, -1) for each in keys]
    near, (*others, length) = keys[0], moved[0].shape
    if not (ir.at_most(0, count) and ir.at_most(count, length)):
        raise near.error(f"cannot take {count} of {length} elements")
    if 0 in others or not ir.at_most(1, count):
        positions = near.like(0, ir.I64).broadcast_to([*others, count])
    else:
        positions = find(*(each.reshape([math.prod(others), length]) for each in moved)).reshape([*others, count])
    return movement.move_axis(positions, -1, axis)


def first_positions(keys: Sequence[Tensor], axis: int, count: int, is_before: Callable[..., Scalar]) -> Tensor:
    """Where the first elements lie along an axis. `is_before` takes two elements of each key in turn."""

    def find(*rows: Tensor) -> Tensor:
        def order_in_row(row: Scalar) -> Order:
            def by_keys(*pair: Scalar) -> Scalar:
                return is_before(*(at(row.like(each.value), row, place) for each in rows for place in pair))

            # Of two equal elements, the one that lies first is before the other.
            return lambda a, b: (a < b).select(~by_keys(b, a), by_keys(a, b))

        return _first(movement.iota(rows[0], rows[0].shape, 1, ir.I64), count, order_in_row)

    return _along(keys, axis, count, find)


def extreme_positions(x: Tensor, axis: int, count: int, largest: bool) -> Tensor:
    """Where the least or the largest elements lie along an axis, from the most extreme on."""

    def is_less(a: Scalar, b: Scalar) -> Scalar:
        return (a < b) | (b.is_nan() & ~a.is_nan()) if a.is_float else scalars.is_less(a, b)

    def by_rankings(rows: Tensor) -> Tensor:
        return _first(rankings(rows, largest), count, lambda _: Scalar.__lt__).apply(mhlo.AndOp, POSITION)

    if x.element.dtype.itemsize > 4:
        return first_positions([x], axis, count, lambda a, b: is_less(b, a) if largest else is_less(a, b))
    return _along([x], axis, count, by_rankings)
