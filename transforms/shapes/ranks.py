"""Works out the shapes that a program of unknown ranks keeps in buffers, once its arguments' shapes are known."""

import math

import numpy as np

from qfuse import ir
from qfuse.backends.interpreter.evaluator import Evaluator, can_evaluate
from qfuse.dialects.arith.trace import constant
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.memref import ops_gen as memref
from qfuse.dialects.tensor.builders import reshape
from qfuse.ir import limits
from qfuse.transforms.common.constants import materialize

# On an argument or a result of an entry function: its rank may differ from call to call.
ANY_RANK = "qfuse.any_rank"


def fold_descriptors(function: ir.Operation) -> bool:
    """Runs the ops that depend only on shapes and on short local buffers of integers. Tells whether any did."""
    held: dict[ir.Value, ir.Array] = {}
    changed = False
    for op in list(function.regions[0].block):
        touched = [value for value in _outer_operands(op) if value in held]
        if isinstance(op, memref.AllocaOp) and _is_descriptor(op.result.type):
            held[op.result] = np.zeros(op.result.shape, op.result.type.dtype)
        elif isinstance(op, memref.ReshapeOp) and touched == [op.shape] and _is_static(op.source.type):
            op.replace_with([_reshape(op, tuple(held[op.shape].tolist()))])
            changed = True
        elif touched and _needs_only_sizes(op, held):
            _run(op, held)
            changed = changed or bool(op.results)
        else:
            for descriptor in touched:
                builder = ir.Builder.before(op)
                for position, size in enumerate(held.pop(descriptor)):
                    element = constant(builder, size, descriptor.shaped.element)
                    builder.add(memref.StoreOp(element, descriptor, [constant(builder, position, ir.INDEX)]))
    for descriptor in held:
        assert isinstance(descriptor.owner, ir.Operation)
        descriptor.owner.erase()
    return changed


def _is_static(type: ir.Type) -> bool:
    return isinstance(type, ir.ShapedType) and type.is_static


def _is_descriptor(type: ir.Type) -> bool:
    short = isinstance(type, ir.ShapedType) and type.is_static and type.rank == 1 and type.size <= limits.RANK
    return short and type.dtype.kind == "i"


def _outer_operands(op: ir.Operation) -> list[ir.Value]:
    return list(dict.fromkeys(value for inner in op.walk() for value in inner.operands if value.block is op.parent))


def _needs_only_sizes(op: ir.Operation, held: dict[ir.Value, ir.Array]) -> bool:
    def is_known(value: ir.Value, user: ir.Operation) -> bool:
        measured = isinstance(user, memref.DimOp) and _is_static(value.type)
        return value.block is not op.parent or value in held or value.constant is not None or measured

    numbers = all(isinstance(result.type, ir.IndexType | ir.IntegerType) for result in op.results)
    known = all(is_known(value, inner) for inner in op.walk() for value in inner.operands)
    local = not any(isinstance(inner, func.CallOp | func.ReturnOp) for inner in op.walk())
    return numbers and known and local and can_evaluate(op)


def _run(op: ir.Operation, held: dict[ir.Value, ir.Array]) -> None:
    values = _outer_operands(op)
    block = ir.Block(value.type for value in values)
    scratch = ir.Builder(block, None, op.location)
    scratch.add(func.ReturnOp(scratch.add(op.clone(dict(zip(values, block.arguments, strict=True)))).results))
    known = (held.get(value, value.constant) for value in values)
    arrays = [
        np.broadcast_to(0, value.shape) if each is None else each for value, each in zip(values, known, strict=True)
    ]
    results = zip(Evaluator().run(block, arrays), op.results, strict=True)
    op.replace_with([materialize(ir.Builder.before(op), array, result.type) for array, result in results])


def _reshape(op: memref.ReshapeOp, shape: tuple[int, ...]) -> ir.Value:
    if min(shape, default=0) < 0 or math.prod(shape) != op.source.shaped.size:
        raise op.error(f"cannot give shape {list(shape)} to an operand of shape {list(op.source.shape)}")
    return reshape(ir.Builder.before(op), op.source, shape)
