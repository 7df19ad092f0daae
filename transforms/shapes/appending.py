"""Lets a state that only grows, such as a key-value cache, grow in place.

    next = concatenate(state, new)        becomes        buffer[past : past + n] = new;  next = buffer[: past + n]

The state's argument becomes a buffer with room to spare along that axis, and `next` is no longer a result. An empty
argument of the shape [past, 0] tells how much of such buffers is filled, and an empty result how much will be.

Where each sample has a length of its own, the state is padded, and a loop writes the new part of each. Those writes go
to the buffer too.
"""

from collections.abc import Mapping
from typing import Any, TypeGuard

from qfuse import ir
from qfuse.dialects.arrays.movement import replaced
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.bufferization import ops_gen as bufferization
from qfuse.dialects.func import interface
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import integers
from qfuse.dialects.scf import ops_gen as scf
from qfuse.dialects.shaped import Slice
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import empty
from qfuse.ir import limits
from qfuse.transforms.bufferize.aliases import UNCHANGED
from qfuse.transforms.bufferize.buffers import subview
from qfuse.transforms.common.signatures import update_signature


def append_in_place(function: func.FuncOp, state: Mapping[str, str]) -> None:
    """`state` maps the name of an argument to that of the result which is its next value."""
    block, returned = function.body.block, function.body.block.terminator
    arguments = dict(
        zip(interface.names_of(function.arg_attrs, len(block.arguments), "input"), block.arguments, strict=True)
    )
    names = interface.names_of(function.res_attrs, len(returned.operands), "output")
    results, totals = dict(zip(names, returned.operands, strict=True)), dict[Any, int]()
    arg_attrs = list(function.arg_attrs or interface.named(list(arguments)))
    res_attrs = dict(zip(names, function.res_attrs or interface.named(names), strict=True))
    for name, following in state.items():
        argument = _find(arguments, name, "input", function.location)
        result = _find(results, following, "output", function.location)
        if not _can_follow(argument.type, result.type):
            message = f"the output {following!r}, a {result.type}, cannot follow the input {name!r}, a {argument.type}"
            raise ir.Error(message, function.location)
        loop = result.owner if _only_inserts(result.owner) else None
        op = loop.operands[-1].owner if loop else result.owner
        if not isinstance(op, ir.Operation) or (axis := _growing_axis(op, argument)) is None:
            continue
        past, total = argument.shape[axis], op.results[0].shape[axis]
        is_free = isinstance(past, ir.FreeSize) and past.name and len(argument.uses) == 1
        if is_free and op.parent is block and totals.setdefault(past, total) == total:
            _replace(op, loop, _append(op, argument, axis))
            del results[following], res_attrs[following]
    builder = ir.Builder.before(returned)
    kept = [returned.operands[names.index(name)] for name in results]
    for past, total in totals.items():
        block.add_argument(ir.TensorType((past, 0), ir.I8))
        kept.append(empty(builder, (total, 0), ir.I8))
        arg_attrs.append(port := interface.port(interface.room_for(past.name), (-1, 0)))
        res_attrs[interface.room_for(past.name)] = port
    block.end_with(func.ReturnOp(kept))
    update_signature(function)
    function.arg_attrs, function.res_attrs = tuple(arg_attrs), tuple(res_attrs.values())


def _find(values: Mapping[str, ir.Value], name: str, side: str, location: ir.Location) -> ir.Value:
    if name not in values:
        raise ir.Error(f"`state` names the {side} {name!r}, but the model has {list(values)}", location)
    return values[name]


def _can_follow(now: ir.Type, then: ir.Type) -> bool:
    """It becomes a condition of each call that the next state keeps within the bounds of this one."""
    if not (isinstance(now, ir.TensorType) and isinstance(then, ir.TensorType)):
        return False

    def fits(size: int, following: int) -> bool:
        if not isinstance(size, ir.FreeSize):
            return ir.agree(size, following)
        return ir.at_most(following, size.unknowns.greatest.get(size.name or "", limits.ELEMENTS))

    return (now.element, now.rank) == (then.element, then.rank) and all(map(fits, now.shape, then.shape))


def _growing_axis(op: ir.Operation, argument: ir.Value) -> int | None:
    """If the op only puts something after the argument's end."""
    if not op.operands or op.operands[0] is not argument:
        return None
    if op.name.endswith("hlo.concatenate"):
        return int(op.attributes["dimension"].value)  # type: ignore[attr-defined]
    if not isinstance(op, mhlo.PadOp) or any((*integers(op, "edge_padding_low"), *integers(op, "interior_padding"))):
        return None
    amounts = {axis: amount for axis, amount in enumerate(integers(op, "edge_padding_high")) if amount != 0}
    return min(amounts) if len(amounts) == 1 and ir.at_most(0, *amounts.values()) else None


def _replace(growth: ir.Operation, loop: scf.ForOp | None, buffer: ir.Value) -> None:
    last = loop or growth
    if loop:
        _insert_in_place(loop, buffer)
    filled = ir.Builder.before(last).add(bufferization.ToTensorOp(buffer, last.results[0].type))
    filled.attributes[UNCHANGED] = ir.UNIT
    last.replace_with(filled.results)
    if loop:
        growth.erase()


def _only_inserts(loop: object) -> TypeGuard[scf.ForOp]:
    """Whether it is a loop that writes slices of the one tensor that it carries, which nothing else reads."""
    if not isinstance(loop, scf.ForOp) or len(loop.results) != 1 or len(loop.operands[-1].uses) != 1:
        return False
    insertion, carried = loop.body.block.terminator.operands[0].owner, loop.body.block.arguments[-1]
    is_last = isinstance(insertion, tensor.InsertSliceOp) and len(insertion.result.uses) == 1
    return is_last and list(carried.uses) == [(insertion, 1)]


def _insert_in_place(loop: scf.ForOp, buffer: ir.Value) -> None:
    block = loop.body.block
    insertion, builder = block.terminator.operands[0].owner, ir.Builder.before(block.terminator)
    assert isinstance(insertion, tensor.InsertSliceOp)
    place = subview(builder, buffer, Slice.of(insertion), insertion.source.shape)
    builder.add(bufferization.MaterializeInDestinationOp(insertion.source, place))
    block.end_with(scf.YieldOp([]))
    insertion.erase()
    block.arguments.pop()
    ir.Builder.before(loop).add(scf.ForOp(loop.lower, loop.upper, loop.step, [], [], body=loop.body.take()))


def _append(op: ir.Operation, argument: ir.Value, axis: int) -> ir.Value:
    """Gives the part of the buffer that is filled then."""
    builder, (joined,), start = ir.Builder.before(op), op.results, argument.shape[axis]
    assert isinstance(start, ir.FreeSize) and start.name
    room = start.unknowns.declare(interface.room_for(start.name), 2 * ir.typical(start))
    argument.type = ir.MemRefType((*argument.shape[:axis], room, *argument.shape[axis + 1 :]), argument.shaped.element)
    ir.at_most(joined.shape[axis], room)
    ir.at_most(argument.shaped.size, limits.ELEMENTS)

    def part(start: int, like: ir.Value) -> ir.Value:
        corner = [start if each == axis else 0 for each in range(len(like.shape))]
        return subview(builder, argument, Slice(corner, like.shape, [1] * len(corner)), like.shape)

    added = op.operands[1:]
    if isinstance(op, mhlo.PadOp):
        added = [Tensor(builder, added[0]).broadcast_to(replaced(joined.shape, axis, joined.shape[axis] - start)).value]
    for new in added:
        builder.add(bufferization.MaterializeInDestinationOp(new, part(start, new)))
        start += new.shape[axis]
    return part(0, joined)
