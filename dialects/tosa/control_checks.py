"""The tensors that flow through TOSA's regions and variables fit each other. Any of them may leave sizes open."""

from __future__ import annotations

from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects.shaped import compatible
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.ir import limits


def _fits(first: ir.Type, second: ir.Type) -> bool:
    shapes = [each.shape for each in (first, second) if isinstance(each, ir.ShapedType)]
    return ir.element_type(first) == ir.element_type(second) and (len(shapes) < 2 or compatible(*shapes))


def _check_fit(op: ir.Operation, what: str, first: Sequence[ir.Value], second: Sequence[ir.Value]) -> None:
    if len(first) != len(second) or not all(map(_fits, ir.types_of(first), ir.types_of(second))):
        raise op.error(f"has {what} that do not fit: {list(ir.types_of(first))} and {list(ir.types_of(second))}")


def _yielded(op: ir.Operation, region: ir.Region, inputs: Sequence[ir.Value]) -> Sequence[ir.Value]:
    if len(region.blocks) != 1 or not isinstance(region.block.last, tosa.YieldOp):
        raise op.error("expects regions of one block that ends in 'tosa.yield'")
    _check_fit(op, "inputs and arguments", inputs, region.block.arguments)
    return region.block.terminator.operands


def _check_condition(op: ir.Operation, values: Sequence[ir.Value]) -> None:
    types = [value.type for value in values]
    if (
        len(types) != 1
        or not isinstance(types[0], ir.TensorType)
        or {*types[0].shape} - {1}
        or types[0].element != ir.I1
    ):
        raise op.error(f"expects a condition of one i1, but has {types}")


def verify_if(op: tosa.CondIfOp) -> None:
    _check_condition(op, [op.condition])
    for region in op.regions:
        _check_fit(op, "yielded values and results", _yielded(op, region, op.input_list), op.results)


def verify_while(op: tosa.WhileLoopOp) -> None:
    _check_condition(op, _yielded(op, op.cond_graph, op.operands))
    _check_fit(op, "inputs and yielded values", op.operands, _yielded(op, op.body_graph, op.operands))
    _check_fit(op, "inputs and results", op.operands, op.results)


def verify_yield(op: tosa.YieldOp) -> None:
    if not isinstance(op.parent_op, tosa.CondIfOp | tosa.WhileLoopOp):
        raise op.error("expects 'tosa.cond_if' or 'tosa.while_loop' as its parent")


def variable_type(op: tosa.VariableOp) -> ir.TensorType:
    return ir.TensorType(tuple(ir.DYNAMIC if size == -1 else size for size in op.var_shape.array.tolist()), op.type)


def verify_variable(op: tosa.VariableOp) -> None:
    if op.var_shape.type.element != ir.INDEX or op.var_shape.type.rank != 1 or op.var_shape.type.size > limits.RANK:
        raise op.error(f"expects a list of at most {limits.RANK} sizes as its shape")
    if op.var_shape.array.min(initial=0) < -1:
        raise op.error("cannot have a negative size")
    if op.initial_value and not _fits(op.initial_value.type, ir.storage_type(variable_type(op))):
        raise op.error(f"of type '{variable_type(op)}' cannot start as a '{op.initial_value.type}'")


def variable_of(op: ir.Operation) -> tosa.VariableOp:
    """The one that is read or written."""
    name, scope = op.attributes.get("name"), next(each for each in op.ancestors() if each.has(ir.Trait.SYMBOL_TABLE))
    found = scope.regions[0].block.lookup(name.value) if isinstance(name, ir.StringAttr) else None
    if not isinstance(found, tosa.VariableOp):
        raise op.error(f"names {name}, which no 'tosa.variable' declares")
    return found


def verify_access(op: ir.Operation) -> None:
    (value,), declared = (*op.operands, *op.results), variable_type(variable_of(op))
    if not _fits(value.type, declared):
        raise op.error(f"takes a variable of type '{declared}' as a '{value.type}'")
