"""Turns TOSA's branches and loops into scf, and its variables into the entry function's state.

A variable becomes a value, which each branch or loop that writes it gives as one more result.
"""

import functools
from collections.abc import Sequence

import numpy as np

from qfuse import ir
from qfuse.dialects.func import interface
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.scf.builders import if_else, while_loop
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import only_element
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.dialects.tosa.control_checks import variable_of, variable_type
from qfuse.frontends.mlir.names import port_names
from qfuse.transforms.common.inline import inline_calls
from qfuse.transforms.common.signatures import update_signature
from qfuse.transforms.shapes.specialize import check_limits

_ACCESSES = tosa.VariableReadOp, tosa.VariableWriteOp
_Values = dict[tosa.VariableOp, ir.Value]


def lower_tosa_control(module: ir.Operation, entry: func.FuncOp) -> None:
    if not any(isinstance(op, tosa.CondIfOp | tosa.WhileLoopOp | tosa.VariableOp) for op in module.walk()):
        return
    inline_calls(module)
    if others := [op for op in module.walk() if isinstance(op, func.FuncOp) and len(op.body.blocks) > 1]:
        raise others[0].error("has several blocks, which is unsupported beside TOSA's control flow and variables")
    block, variables = entry.body.block, _accessed(entry, _ACCESSES)
    values = {each: block.add_argument(_fixed_type(each)) for each in variables}
    _lower_block(block, values)
    if variables:
        _describe_state(entry, values)
    for op in [op for op in module.walk() if isinstance(op, tosa.VariableOp)]:
        op.erase()


def _accessed(root: ir.Operation, kinds: tuple[type[ir.Operation], ...]) -> list[tosa.VariableOp]:
    return list(dict.fromkeys(variable_of(op) for op in root.walk() if isinstance(op, kinds)))


def _fixed_type(variable: tosa.VariableOp) -> ir.TensorType:
    if not (type := variable_type(variable)).is_static:
        raise variable.error("with dynamic sizes is unsupported")
    check_limits(variable, type)
    return type


def _describe_state(entry: func.FuncOp, values: _Values) -> None:
    def described(side: str, attrs: Sequence[ir.Dictionary] | None, count: int) -> list[ir.Dictionary]:
        """Names that the function lists for all its ports would no longer be one for each."""
        attrs = attrs or [ir.Dictionary()] * count
        names = port_names(entry, f"{side}s", attrs) or interface.names_of(attrs, count, side)
        named = zip(attrs, map(ir.StringAttr, names), strict=True)
        return [ir.Dictionary.of(dict(each.entries) | {interface.NAME: name}) for each, name in named]

    def state(variable: tosa.VariableOp) -> ir.Dictionary:
        type = variable_type(variable).with_element(ir.storage_type(variable.type))
        initial = variable.initial_value or ir.DenseElements(type, np.zeros((), type.dtype))
        return ir.Dictionary.of({interface.NAME: ir.StringAttr(f"@{variable.sym_name}"), interface.STATE: initial})

    end, type = entry.body.block.terminator, entry.function_type
    entry.arg_attrs = (*described("input", entry.arg_attrs, len(type.inputs)), *map(state, values))
    entry.res_attrs = (*described("output", entry.res_attrs, len(type.results)), *[ir.Dictionary()] * len(values))
    entry.body.block.end_with(func.ReturnOp([*end.operands, *values.values()]))
    update_signature(entry)


def _lower_block(block: ir.Block, values: _Values) -> None:
    """`values` follows the writes."""
    for op in list(block):
        builder, written = ir.Builder.before(op), _accessed(op, (tosa.VariableWriteOp,))
        if isinstance(op, tosa.VariableReadOp):
            op.replace_with(_as(builder, [values[variable_of(op)]], op.results))
        elif isinstance(op, tosa.VariableWriteOp):
            (values[written[0]],) = _as(builder, op.operands, [values[written[0]]])
            op.erase()
        elif isinstance(op, tosa.CondIfOp | tosa.WhileLoopOp):
            results = (_branch if isinstance(op, tosa.CondIfOp) else _loop)(builder, op, values, written)
            values.update(zip(written, results[len(op.results) :], strict=True))
            op.replace_with(results[: len(op.results)])
        elif written:
            raise op.error("writes a variable, which is supported only in TOSA's own branches and loops")
        else:
            for inner in op.blocks:
                _lower_block(inner, values)


def _as(builder: ir.Builder, values: Sequence[ir.Value], like: Sequence[ir.Value]) -> list[ir.Value]:
    pairs = zip(values, ir.types_of(like), strict=True)
    return [value if value.type == type else builder.value(tensor.CastOp(value, type)) for value, type in pairs]


def _moved(builder: ir.Builder, region: ir.Region, inputs: Sequence[ir.Value], values: _Values) -> list[ir.Value]:
    """Moves the region's ops to the builder. Gives what it yields."""
    block = region.block
    for argument, value in zip(block.arguments, _as(builder, inputs, block.arguments), strict=True):
        argument.replace_uses(value)
    _lower_block(block, values)
    for op in list(block)[:-1]:
        builder.block.insert(op.detach(), builder.anchor)
    return list(block.terminator.operands)


def _branch(
    builder: ir.Builder, op: ir.Operation, values: _Values, written: Sequence[tosa.VariableOp]
) -> Sequence[ir.Value]:
    def side(region: ir.Region, builder: ir.Builder) -> list[ir.Value]:
        yielded = _moved(builder, region, op.operands[1:], own := dict(values))
        return [*_as(builder, yielded, op.results), *(own[each] for each in written)]

    condition = only_element(builder, op.operands[0]).value
    return if_else(builder, condition, *(functools.partial(side, each) for each in op.regions))


def _loop(
    builder: ir.Builder, op: ir.Operation, values: _Values, written: Sequence[tosa.VariableOp]
) -> Sequence[ir.Value]:
    count, (test, body) = len(op.operands), op.regions

    def enter(region: ir.Region, builder: ir.Builder, carried: Sequence[ir.Value]) -> tuple[list[ir.Value], _Values]:
        own = values | dict(zip(written, carried[count:], strict=True))
        return _moved(builder, region, carried[:count], own), own

    def holds(builder: ir.Builder, *carried: ir.Value) -> ir.Value:
        (condition,), own = enter(test, builder, carried)
        if [own[each] for each in written] != list(carried[count:]):
            raise op.error("writes a variable in its condition, which is unsupported")
        return only_element(builder, condition).value

    def step(builder: ir.Builder, *carried: ir.Value) -> list[ir.Value]:
        yielded, own = enter(body, builder, carried)
        return [*_as(builder, yielded, op.results), *(own[each] for each in written)]

    return while_loop(
        builder, [*_as(builder, op.operands, op.results), *(values[each] for each in written)], holds, step
    )
