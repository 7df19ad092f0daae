"""Expands the HLO ops that work through their elements one after another into loops."""

import functools
from collections.abc import Callable

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays import indexing, loops, movement, reductions, sorting
from qfuse.dialects.arrays.geometry import WindowAxis
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo import scalars
from qfuse.dialects.hlo.attributes import GatherDimensions, integer, integers, mnemonic, window_of
from qfuse.dialects.hlo.shapes import require
from qfuse.dialects.hlo.syntax import sole_combiner
from qfuse.dialects.linalg.builders import at

# A shorter window is as fast when each element is worked out on its own.
_LONG_WINDOW = 16
# The most ops of a comparator that is searched for a key. That search is recursive.
_LONGEST_KEY = 64
# The ops of running totals, each with the start that changes nothing, unless any will do.
_RUNNING = {"add": 0, "multiply": 1, "maximum": None, "minimum": None}


def _operands(builder: ir.Builder, op: ir.Operation) -> list[Tensor]:
    require(op, not any(isinstance(each.shaped.element, ir.QuantizedType) for each in op.operands), "no quantized type")
    return [Tensor(builder, value) for value in op.operands]


def _body(op: ir.Operation, *wanted: ir.Value) -> Callable[..., Scalar]:
    return lambda *x: scalars.compute_region(op.regions[0], x, lambda outer: at(x[0].like(outer)), wanted)[0]


def _compares_keys(block: ir.Block) -> mhlo.CompareOp | None:
    """The last op of a comparator, if that is `key(a) < key(b)` or `key(a) > key(b)`."""
    twins = dict(zip(block.arguments[::2], block.arguments[1::2], strict=True))

    @functools.cache
    def mirrors(first: ir.Value, second: ir.Value) -> bool:
        one, other = first.owner, second.owner
        if first.block is not block:
            return first is second
        if not (isinstance(one, ir.Operation) and isinstance(other, ir.Operation)):
            return twins.get(first) is second
        is_alike = (one.name, one.attributes, first.type) == (other.name, other.attributes, second.type)
        return is_alike and all(map(mirrors, one.operands, other.operands))

    last = block.terminator.operands[0].owner
    if not isinstance(last, mhlo.CompareOp) or last.comparison_direction not in ("LT", "GT"):
        return None
    return last if len(list(block)) <= _LONGEST_KEY and mirrors(last.lhs, last.rhs) else None


def _in_total_order(x: Tensor) -> Tensor:
    """Integers for floats."""
    return loops.elementwise(ir.IntegerType(8 * x.element.dtype.itemsize), scalars.ordered_bits, x) if x.is_float else x


def sort(builder: ir.Builder, op: mhlo.SortOp) -> list[ir.Value]:
    """Where slices take only the first elements, as for JAX's `top_k`, the rest are not sorted."""
    inputs = _operands(builder, op)
    axis, users = inputs[0].axis(op.dimension), [user for result in op.results for user in result.users]
    count = length = inputs[0].shape[axis]
    if all(isinstance(user, mhlo.SliceOp) for user in users):
        ends = [integers(user, "limit_indices")[axis] for user in users]
        count = max(ends, default=0) if ir.is_fixed(*ends) else length
    if last := _compares_keys(op.regions[0].block):
        key = _body(op, last.lhs)
        keys = loops.elementwise(
            last.lhs.shaped.element, lambda *x: key(*(each for each in x for _ in range(2))), *inputs
        )
        keys = _in_total_order(keys) if last.compare_type == "TOTALORDER" else keys
        positions = sorting.extreme_positions(keys, axis, count, last.comparison_direction == "GT")
    else:
        positions = sorting.first_positions(inputs, axis, count, _body(op))
    rest = [(0, (length - count) * (each == axis)) for each in range(positions.rank)]
    return [movement.pad(indexing.take_along(each, positions, axis), rest, 0).value for each in inputs]


def top_k(builder: ir.Builder, op: ir.Operation) -> list[ir.Value]:
    (x,) = _operands(builder, op)
    positions = sorting.extreme_positions(_in_total_order(x), -1, integer(op, "k"), largest=True)
    return [indexing.take_along(x, positions, -1).value, positions.to(ir.I32).value]


def scatter(builder: ir.Builder, op: mhlo.ScatterOp) -> ir.Value:
    (x, indices, updates), numbers = _operands(builder, op), GatherDimensions.of_scatter(op)
    vector, batch = numbers.index_vector_dim, [axis for axis in range(updates.rank) if axis not in numbers.offset_dims]
    # The axis of the updates that runs along each axis of the operand, if one does.
    running = dict(zip(numbers.kept(x.rank), numbers.offset_dims, strict=True))
    for axis, paired in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True):
        running[axis] = batch[paired - (paired > vector)]
    count = len(numbers.start_index_map)
    parts = [indices] if vector == indices.rank else movement.unstack(indices, count, vector) if count else []
    corner = {axis: part.to(ir.I64) for axis, part in zip(numbers.start_index_map, parts, strict=True)}

    # The last axes, if each window takes them whole, move as rows.
    outer, rank = x.rank, updates.rank
    while rank - 1 in numbers.offset_dims and running.get(outer - 1) == rank - 1:
        if outer - 1 in corner or x.shape[outer - 1] != updates.shape[rank - 1]:
            break
        outer, rank = outer - 1, rank - 1
    shape, coordinates = updates.shape[:rank], []
    for axis in range(outer):
        place = movement.iota(x, shape, running[axis], ir.I64) if axis in running else x.like(0, ir.I64)
        coordinates.append(place + corner[axis].broadcast_to(shape, batch) if axis in corner else place)
    return indexing.scatter(x, coordinates, updates, _body(op), skip=True).value


def running_axis(op: ir.Operation) -> int | None:
    """If a `reduce_window` is a running total, as JAX writes `cumsum`: the axis."""
    combiner = sole_combiner(op)
    if mnemonic(op) != "reduce_window" or not combiner or mnemonic(combiner) not in _RUNNING:
        return None
    (x, start), neutral = op.operands, _RUNNING[mnemonic(combiner)]
    while isinstance(start.owner, mhlo.BroadcastInDimOp):
        start = start.owner.operand
    moving = [(axis, each) for axis, each in enumerate(window_of(op)) if each != WindowAxis(1)]
    if len(moving) != 1 or (neutral is not None and start.constant != neutral):
        return None
    ((axis, window),) = moving
    size = x.shape[axis]
    is_whole = window in (WindowAxis(size, low=size - 1), WindowAxis(size, high=size - 1))
    return axis if is_whole and (not ir.is_fixed(size) or size >= _LONG_WINDOW) else None


def running_total(builder: ir.Builder, op: ir.Operation) -> ir.Value:
    (x, start), axis, combiner = _operands(builder, op), running_axis(op), sole_combiner(op)
    assert combiner and axis is not None
    return reductions.running(x, axis, mnemonic(combiner), start, False, bool(window_of(op)[axis].high)).value
