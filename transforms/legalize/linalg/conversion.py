"""A function of linalg.generic, tensor, scf, arith, math and mhlo ops in; only mhlo out. A scalar gets rank 0."""

import itertools
from collections.abc import Callable, Sequence

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.arrays import control, movement
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import dense
from qfuse.dialects.hlo.support import is_hlo
from qfuse.dialects.hlo.trace import repeated
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.linalg.structure import Reduction, loop_bounds, shape_of
from qfuse.dialects.picked import Picked
from qfuse.dialects.scf import ops_gen as scf
from qfuse.dialects.shaped import Slice
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.transforms.common.signatures import update_signature
from qfuse.transforms.legalize.linalg import sums
from qfuse.transforms.legalize.linalg.nests import Nest
from qfuse.transforms.legalize.linalg.scalars import element_of, refuse

Tensors = Sequence[Tensor]


def raise_to_hlo(function: ir.Operation) -> None:
    for op in reversed([op for op in function.walk() if isinstance(op, tensor.InsertSliceOp)]):
        _find_concatenation(op)
    ir.erase_dead_ops(function)
    if len(function.regions[0].blocks) != 1:
        refuse(function, " with several blocks")
    _raise_within(function.regions[0].block)
    ir.erase_dead_ops(function)
    update_signature(function)


def _raise_within(block: ir.Block) -> None:
    for argument in block.arguments:
        if isinstance(argument.type, ir.IntegerType | ir.FloatType | ir.IndexType | ir.TensorType):
            argument.type = ir.TensorType(shape_of(argument), element_of(argument))
    for op in list(block):
        for inner in op.blocks if is_hlo(op) or op.name.startswith("scf.") else ():
            _raise_within(inner)
        if is_hlo(op) or op is block.last:
            continue
        for value in (*op.operands, *op.results):
            if isinstance(value.type, ir.MemRefType | ir.UnrankedType) or ir.DYNAMIC in shape_of(value):
                refuse(op, f" on {value.type}")
        builder = ir.Builder.before(op)
        if type(op) in _RAISED:
            results = _RAISED[type(op)](builder, op, *(Tensor(builder, value) for value in op.operands))
        else:
            results = Nest(builder, {}, {}).run(op).tensor
        op.replace_with([each.value for each in ([results] if isinstance(results, Tensor) else results)])


def _generic(builder: ir.Builder, op: linalg.GenericOp, *operands: Tensor) -> Tensors:
    maps, body, results = op.indexing_maps, op.body.block, list[Tensor]()
    bounds = loop_bounds(maps, [each.shape for each in operands])
    reads = dict(zip(body.arguments, zip(op.operands, maps, strict=True), strict=True))
    order = [index.dimension for index in maps[-1].results if index.dimension is not None] + [*range(len(bounds))]
    nest, count = Nest(builder, {loop: bounds[loop] for loop in order}, reads), len(op.results)
    for old, map, total, new in zip(
        operands[-count:], maps[-count:], body.arguments[-count:], body.terminator.operands, strict=True
    ):
        kept = [index.dimension for index in map.results if index.dimension is not None]
        if [size for size in old.shape if size != 1] != [bounds[loop] for loop in kept if bounds[loop] != 1]:
            refuse(op, " that writes a part of its output")
        if len(kept) == len(bounds):
            results.append(nest.over(nest[new], kept).reshape(old.shape))
        elif reduction := Reduction.of(body):
            results.append(sums.fold(nest, reduction, nest.over(nest[total], kept), kept).reshape(old.shape))
        else:
            refuse(op, " whose reduction is no sum, product, maximum or minimum")
    return results


def _find_concatenation(last: tensor.InsertSliceOp) -> None:
    """A run of insertions that fill a tensor from one end to the other."""
    run, op, shape = list[tensor.InsertSliceOp](), last.result.owner, last.result.shape
    while isinstance(op, tensor.InsertSliceOp) and len(op.source.shape) == len(shape):
        run, op = [op, *run], op.dest.owner
    if not (last.is_used and isinstance(op, tensor.EmptyOp)):
        return
    for axis, length in enumerate(shape):
        ends = [0, *itertools.accumulate(each.source.shape[axis] for each in run)]
        boxes = [
            [[*movement.replaced([0] * len(shape), axis, start)], [*movement.replaced(shape, axis, end - start)]]
            for start, end in itertools.pairwise(ends)
        ]
        given = [list(map(list, Slice.of(each))) for each in run]
        if ends[-1] == length and given == [[*box, [1] * len(shape)] for box in boxes]:
            builder = ir.Builder.before(last)
            return last.replace_with([movement.concatenate([Tensor(builder, each.source) for each in run], axis).value])


def _corner(builder: ir.Builder, op: ir.Operation) -> list[ir.Value]:
    box = Slice.of(op)
    if any(isinstance(size, ir.Value) for size in box.sizes) or any(stride != 1 for stride in box.strides):
        refuse(op, " with these sizes or strides")
    return [each if isinstance(each, ir.Value) else Tensor.of(builder, each, ir.I64).value for each in box.offsets]


def _extract_slice(builder: ir.Builder, op: tensor.ExtractSliceOp, x: Tensor, *dynamic: Tensor) -> Tensor:
    offsets, sizes, strides = map(mixed.static, Slice.of(op))
    if not dynamic:
        return movement.pick(x, list(map(Picked, offsets, sizes, strides))).reshape(op.result.shape)
    part = mhlo.DynamicSliceOp(x.value, _corner(builder, op), x.typed(sizes), slice_sizes=dense(sizes))
    return x.emit(part).reshape(op.result.shape)


def _update(whole: Tensor, part: Tensor, corner: Sequence[ir.Value]) -> Tensor:
    return whole.emit(mhlo.DynamicUpdateSliceOp(whole.value, part.value, corner, whole.value.type))


def _insert_slice(
    builder: ir.Builder, op: tensor.InsertSliceOp, part: Tensor, whole: Tensor, *dynamic: Tensor
) -> Tensor:
    offsets, sizes, strides = map(mixed.static, Slice.of(op))
    if dynamic or all(stride == 1 for stride in strides):
        corner = _corner(builder, op)
        return _update(whole, part.reshape(sizes), corner)
    after = [end - 1 - each.last for end, each in zip(whole.shape, map(Picked, offsets, sizes, strides), strict=True)]
    amounts = dict(
        edge_padding_low=dense(offsets),
        edge_padding_high=dense(after),
        interior_padding=dense([stride - 1 for stride in strides]),
    )
    chosen, spread = (
        x.emit(mhlo.PadOp(x.value, x.like(0).value, x.typed(whole.shape), **amounts))
        for x in (part.like(True, ir.I1).broadcast_to(sizes), part.reshape(sizes))
    )
    return chosen.select(spread, whole)


def _pad(builder: ir.Builder, op: tensor.PadOp, x: Tensor, *dynamic: Tensor) -> Tensor:
    if dynamic or any(index.uses for index in op.body.block.arguments):
        refuse(op, " whose amounts or value vary")
    fill = Nest(builder, {}, {})[op.body.block.terminator.operands[0]].tensor
    return movement.pad(x, list(zip(op.static_low, op.static_high, strict=True)), fill)


def _reshape(_: ir.Builder, op: ir.Operation, x: Tensor, *__: Tensor) -> Tensor:
    source = x.value.owner.operand if isinstance(x.value.owner, mhlo.ReshapeOp) else x.value
    return x.holding(source).reshape(op.results[0].shape)


def _run(region: ir.Region, builder: ir.Builder, *arguments: Tensor) -> list[Tensor]:
    return [Tensor(builder, value) for value in builder.inline(region.block, [each.value for each in arguments])]


def _for(builder: ir.Builder, op: scf.ForOp, lower: Tensor, upper: Tensor, step: Tensor, *inits: Tensor) -> Tensors:
    def body(counter: Tensor, *carried: Tensor) -> Tensors:
        return [counter + step, *_run(op.body, builder, counter, *carried)]

    return control.repeat([lower, *inits], lambda counter, *_: counter.compare("LT", upper), body)[1:]


def _while(builder: ir.Builder, op: scf.WhileOp, *inits: Tensor) -> Tensors:
    def body(_: Tensor, *carried: Tensor) -> Tensors:
        return _run(op.before, builder, *_run(op.after, builder, *carried))

    return control.repeat(_run(op.before, builder, *inits), lambda goes_on, *_: goes_on, body)[1:]


_RAISED: dict[type[ir.Operation], Callable[..., Tensor | Tensors]] = {
    linalg.GenericOp: _generic,
    tensor.ExtractSliceOp: _extract_slice,
    tensor.InsertSliceOp: _insert_slice,
    tensor.PadOp: _pad,
    **dict.fromkeys((tensor.ExpandShapeOp, tensor.CollapseShapeOp, tensor.CastOp), _reshape),
    tensor.EmptyOp: lambda builder, op: repeated(builder, 0, op.result.shape, element_of(op.result)),
    tensor.FromElementsOp: lambda _, op, *parts: movement.stack(parts, 0).reshape(op.result.shape),
    tensor.InsertOp: lambda _, op, new, whole, *at: _update(whole, new.reshape([1] * len(at)), op.indices),
    scf.ForOp: _for,
    scf.WhileOp: _while,
    scf.IfOp: lambda builder, op, condition: control.branch(
        condition, lambda: _run(op.then_region, builder), lambda: _run(op.else_region, builder)
    ),
}
