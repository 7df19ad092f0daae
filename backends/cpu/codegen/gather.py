"""Loads from a buffer at indices that a kernel computes. One that is out of bounds reads index 0, and fails the run."""

import functools
from collections.abc import Sequence

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.curves import Curve
from qfuse.backends.cpu.codegen.function import Index, Value, constant, constants, element_name, like
from qfuse.backends.cpu.codegen.instructions import look_up
from qfuse.backends.cpu.codegen.memory import from_stored, stored_name
from qfuse.backends.cpu.codegen.nest import Nest
from qfuse.dialects.memref import ops_gen as memref
from qfuse.transforms.analysis.ranges import Ranges
from qfuse.transforms.bufferize.buffers import layout_of

OUT_OF_BOUNDS = 1
# Vector gathers exist only for 32 bits and more, so a constant of narrower elements is widened, up to this many.
_LARGEST_WIDENED_TABLE = 2**16


def gather(nest: Nest, ranges: Ranges, op: memref.LoadOp, indices: Sequence[Value], live: Sequence[bool]) -> Value:
    """Each lane has indices of its own. Those of a lane that is not `live` may be garbage, and fail nothing."""
    code, element, table, lanes = nest.code, stored_name(op.memref.type), op.memref.constant, len(live)
    if table is not None and _is_within_reach(nest, table, lanes):
        return _look_up(nest, table, _offset(nest, ranges, op, indices, live), element_name(op.memref.type))
    if table is not None and nest.target.embedded and (curve := Curve.of(table)):
        return _on_curve(nest, curve, _offset(nest, ranges, op, indices, live))
    is_narrow = table is not None and table.dtype.kind != "f" and table.itemsize < 4 and not nest.target.embedded
    if table is not None and is_narrow and table.size <= _LARGEST_WIDENED_TABLE:
        table, element = table.astype(np.int32), "i32"
    start = nest.arguments[op.memref] if table is None else nest.constant(table)
    return from_stored(code, _load_each(nest, start, element, _offset(nest, ranges, op, indices, live)), op.memref.type)


def _load_each(nest: Nest, start: Value, element: str, offsets: Value) -> Value:
    code, lanes = nest.code, offsets.lanes
    pointers = code.pure(f"getelementptr {element}, {start}, {offsets}", "ptr", lanes)
    unset = Value("poison", element, lanes)
    if nest.target.embedded:
        pointers = pointers._replace(name=f"align {min(unset.bits // 8, 4)} {pointers.name}")
    return code.intrinsic(f"masked.gather.{unset.suffix}.v{lanes}p0", unset, pointers, constant(1, "i1", lanes), unset)


def _on_curve(nest: Nest, curve: Curve, offsets: Value) -> Value:
    code = nest.code

    def load(table: ir.Array, offsets: Value) -> Value:
        return code.resize(_load_each(nest, nest.constant(table), f"i{8 * table.itemsize}", offsets), "i32")

    knot = code.binary("lshr", offsets, curve.span_bits)
    before, after = load(curve.knots, knot), load(curve.knots, code.binary("add", knot, 1))
    rise = code.binary("mul", code.binary("sub", after, before), code.binary("and", offsets, 2**curve.span_bits - 1))
    line = code.binary("add", before, code.binary("ashr", rise, curve.span_bits))
    bit = code.binary("mul", offsets, curve.bits)
    excess = code.binary("lshr", load(curve.excesses, code.binary("lshr", bit, 3)), code.binary("and", bit, 7))
    total = code.binary("add", line, code.binary("and", excess, 2**curve.bits - 1))
    return code.resize(code.binary("add", total, curve.least), "i16")


def _is_within_reach(nest: Nest, table: ir.Array, lanes: int) -> bool:
    """Whether a few byte permutations cover the table, which costs far less than a gather."""
    target = nest.target
    reach = target.byte_lookup[1] if target.byte_lookup and target.native else 0
    return table.dtype.kind == "i" and lanes > 1 and table.size <= 256 and table.itemsize * 256 <= 8 * reach


def _look_up(nest: Nest, table: ir.Array, offsets: Value, element: str) -> Value:
    """Each byte of the entries has a table of its own."""
    code, lanes = nest.code, offsets.lanes
    indices = code.shuffle([lane % lanes for lane in range(nest.target.vector_bytes)], code.resize(offsets, "i8"))
    planes = np.resize(table, 256).view(np.uint8).reshape(256, -1).T
    found = [code.shuffle(range(lanes), look_up(code, nest.target, plane, indices, nest.constant)) for plane in planes]
    joined = code.shuffle(
        [plane * lanes + lane for lane in range(lanes) for plane in range(len(planes))], code.concatenate(found)
    )
    return code.cast("trunc", code.reinterpret(joined, f"i{8 * table.itemsize}"), element)


def load_run(nest: Nest, ranges: Ranges, op: memref.LoadOp, indices: Sequence[Value], steps: Sequence[int]) -> Value:
    """The lanes lie `steps` after the element at these one-lane indices, along the last axis."""
    code, buffer, size = nest.code, op.memref, op.memref.type.dtype.itemsize
    count, checks = max(steps) - min(steps) + 1, list[Value]()
    places = [code.index(code.pure(f"extractelement {index}, i32 0", "i64")) for index in indices]
    places[-1] += min(steps)
    rooms = [*buffer.shape[:-1], ir.maximum(buffer.shape[-1] - (count - 1), 0)]
    for place, source, extent, room in zip(places, op.indices, buffer.shape, rooms, strict=True):
        if not nest.is_within(ranges, source, extent):
            checks.append(code.binary("icmp ult", code.integer(place), code.integer(room)))
    start = nest.arguments[buffer] if buffer.constant is None else nest.constant(buffer.constant)
    pointer = code.offset(
        start, Index.sum([each * code.size(stride) for each, stride in zip(places, _strides(op), strict=True)]) * size
    )
    if checks:
        # A branch would cost more: spare bytes take the place of the status, or else of the run.
        fits, spare = functools.reduce(functools.partial(code.binary, "and"), checks), code.spare(max(count * size, 4))
        code.store(constant(OUT_OF_BOUNDS, "i32"), code.select(fits, spare, nest.status))
        pointer = code.select(fits, pointer, spare)
    run = code.load(pointer, stored_name(buffer.type), count)
    return from_stored(code, code.shuffle([step - min(steps) for step in steps], run), buffer.type)


def _strides(op: memref.LoadOp) -> Sequence[int]:
    buffer = op.memref
    if not buffer.shaped.is_static or not buffer.shaped.size:
        raise op.error("cannot be compiled on an empty buffer, or one with dynamic sizes")
    strides = layout_of(buffer).strides
    # An index that is out of bounds reads the first element, and offsets have 32 bits.
    for holds in (*(ir.at_most(1, size) for size in buffer.shape), *map(_fits_offsets, buffer.shape, strides)):
        if not holds:
            raise op.error("cannot be compiled on a buffer that is always empty, or over 2^31 elements")
    return strides


def _offset(nest: Nest, ranges: Ranges, op: memref.LoadOp, indices: Sequence[Value], live: Sequence[bool]) -> Value:
    code, buffer, offset = nest.code, op.memref, constant(0, "i32", len(live))
    strides, lanes = _strides(op), len(live)

    def spread(size: int, element: str) -> Value:
        if ir.is_fixed(size):
            return constant(size, element, lanes)
        return code.splat(code.resize(code.integer(size), element), lanes)

    for index, source, size, stride in zip(indices, op.indices, buffer.shape, strides, strict=True):
        if not nest.is_within(ranges, source, size):
            outside = code.binary("icmp uge", index, spread(size, index.element))
            failing = outside if all(live) else code.binary("and", outside, constants(live, "i1"))
            with code.when(code.intrinsic(f"vector.reduce.or.v{lanes}i1", Value("", "i1"), failing)):
                code.store(constant(OUT_OF_BOUNDS, "i32"), nest.status)
            index = code.select(outside, like(0, index), index)
        offset = code.binary("add", offset, code.binary("mul", code.resize(index, "i32"), spread(stride, "i32")))
    return offset


def _fits_offsets(size: int, stride: int) -> bool:
    return ir.at_most(size * stride, 2**31)
