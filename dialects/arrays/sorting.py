"""Finds the first k of n elements in some order, in at most n log k steps. Equal elements keep their order.

A heap serves any order. Numbers of up to 32 bits become integer *keys*, which have two faster ways: for a few of many,
vectors find the blocks that hold them, and for a large share a radix sort takes all.
"""

import math
from collections.abc import Callable, Sequence

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays import control, indexing, loops, movement, reductions, serial
from qfuse.dialects.arrays.serial import Index, put
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo import scalars
from qfuse.dialects.linalg.builders import at
from qfuse.dialects.picked import Picked

Order = Callable[[Scalar, Scalar], Scalar]
# The low half of a ranking.
POSITION = 2**32 - 1
LAST_KEY = 2**31 - 1
BLOCK = 16
# Blocks pay if at most one in so many is needed, and the radix sort if at least one element in so many is.
_SPARSE_BLOCKS, _DENSE_ELEMENTS = 2, 16
# The values of a byte. Fewer elements than half as many are not worth a count for each.
_DIGITS = 256
# A free length is taken to be this. The way for long rows costs little on short ones.
_LONG_ROW = 2**16
# But if at least so many are taken, the way is chosen when the model runs.
_MANY = 32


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


def _by_radix(ranked: Tensor) -> Tensor:
    """Sorts rows of rankings whose positions rise, by one byte of their keys after another, from the lowest."""
    (both,), (rows, length) = serial.enter(ranked.broadcast_to([2, *ranked.shape])), ranked.shape

    def of_byte(turn: Scalar, both: Scalar, places: Scalar) -> Sequence[Scalar]:
        row, side, byte = turn >> 2, turn & 1, (turn & 3).to(ir.I64)
        # The sign bit is flipped, so that negative keys come first.
        shift, flip = byte * 8 + 32, byte.equals(3).to(ir.I64) * (_DIGITS // 2)

        def next_place(both: Scalar, places: Scalar, source: Scalar) -> Sequence[Scalar]:
            digit = (((item := at(both, side, row, source)) >> shift) & (_DIGITS - 1)) ^ flip
            return item, (place := at(places, digit)), put(places, place + 1, digit)

        def accumulate(digit: Scalar, places: Scalar, total: Scalar) -> Sequence[Scalar]:
            after = total + at(places, digit)
            return put(places, total, digit), after

        def move(source: Scalar, both: Scalar, places: Scalar) -> Sequence[Scalar]:
            item, place, places = next_place(both, places, source)
            return put(both, item, side ^ 1, row, place), places

        zero = turn.like(0, ir.I32)
        (places,) = serial.count(_DIGITS, [places], lambda digit, places: [put(places, zero, digit)])
        (places,) = serial.count(length, [places], lambda source, places: next_place(both, places, source)[2:])
        places, _ = serial.count(_DIGITS, [places, zero], accumulate)
        return serial.count(length, [both, places], move)

    both, _ = serial.count(4 * rows, [both, serial.unset(both, [_DIGITS], ir.I32)], of_byte)
    return movement.unstack(ranked.holding(both.value), 2, 0)[0]


def keys_of(x: Tensor, descending: bool) -> Tensor:
    """32-bit integers in the order of the elements. The two zeros are equal, and NaN counts as the greatest."""
    keys = loops.elementwise(ir.I32, key_of, x)
    return keys.apply(mhlo.NotOp) if descending else keys


def key_of(x: Scalar) -> Scalar:
    if x.is_float:
        return x.is_nan().select(LAST_KEY, scalars.ordered_bits(x.to(ir.F32) + 0))
    return x.to(ir.I32) ^ -(2**31) if x.element == ir.IntegerType(32, "ui") else x.to(ir.I32)


def ranking(key: Scalar, position: Scalar) -> Scalar:
    """One integer that orders by the key, and then by the position."""
    return (key.to(ir.I64) << 32) | position.to(ir.I64)


def in_blocks(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Rows of keys cut into blocks, the last filled up, and the least key of each block."""
    rows, length = keys.shape
    count = (length + BLOCK - 1) // BLOCK
    blocks = movement.pad(keys, [(0, 0), (0, count * BLOCK - length)], LAST_KEY).reshape([rows, count, BLOCK])
    return blocks, reductions.minimum(blocks, [2], False)


def _least_positions(keys: Tensor, count: int, usual_length: int, usual_count: int) -> Tensor:
    """The usual sizes choose the way. Each way is right for all."""
    rows, positions = keys.shape[0], movement.iota(keys, keys.shape, 1, ir.I64)
    if usual_length >= usual_count * BLOCK * _SPARSE_BLOCKS:
        # The k least keys lie in the k blocks whose own least keys are the least.
        blocks, least = in_blocks(keys)
        chosen = _least_positions(least, ir.minimum(count, least.shape[1]), usual_length // BLOCK, usual_count)
        shape, chosen = [*chosen.shape, BLOCK], movement.unsqueeze(chosen, [2])
        keys, positions = indexing.elements_at(blocks, [0, chosen, 2], shape), movement.iota(keys, shape, 2, ir.I64)
        ranked = loops.elementwise(ir.I64, ranking, keys, chosen * BLOCK + positions).reshape([rows, shape[1] * BLOCK])
    else:
        ranked = loops.elementwise(ir.I64, ranking, keys, positions)
        if _DIGITS // 2 <= usual_length <= usual_count * _DENSE_ELEMENTS:
            return movement.pick_along(_by_radix(ranked), 1, Picked(0, count)).apply(mhlo.AndOp, POSITION)
    return _first(ranked, count, lambda _: Scalar.__lt__).apply(mhlo.AndOp, POSITION)


def _in_rows_of_any_length(keys: Tensor, count: int) -> Tensor:
    length, most = keys.shape[1], count * _DENSE_ELEMENTS

    def if_short() -> list[Tensor]:
        # The slice takes all, and bounds this branch's memory.
        short = movement.pick_along(keys, 1, Picked(0, ir.minimum(length, most)))
        return [_least_positions(short, count, most, count)]

    def if_long() -> list[Tensor]:
        return [_least_positions(keys, count, most * BLOCK * _SPARSE_BLOCKS, count)]

    return control.branch(keys.sizes(length).compare("LE", most), if_short, if_long)[0]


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
    if x.element.dtype.itemsize > 4:
        return first_positions([x], axis, count, (lambda a, b: scalars.is_less(b, a)) if largest else scalars.is_less)

    def find(rows: Tensor) -> Tensor:
        keys, length = keys_of(rows, largest), rows.shape[1]
        if not ir.is_fixed(length) and ir.is_fixed(count) and count >= _MANY:
            return _in_rows_of_any_length(keys, count)
        usual_length = length if ir.is_fixed(length) else _LONG_ROW
        return _least_positions(keys, count, usual_length, usual_length if count == length else ir.typical(count))

    return _along([x], axis, count, find)
