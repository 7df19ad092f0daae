"""Bodies, returns and calls agree with their function's type."""

from __future__ import annotations

from qfuse import ir
from qfuse.dialects.func import ops_gen as func


def find_callee(op: func.CallOp) -> func.FuncOp:
    scope = next((outer for outer in op.ancestors() if outer.has(ir.Trait.SYMBOL_TABLE)), None)
    callee = scope.regions[0].block.lookup(op.callee) if scope else None
    if isinstance(callee, func.FuncOp):
        return callee
    raise op.error(f"'{op.callee}' does not reference a valid function")


def verify_func(op: func.FuncOp) -> None:
    type = op.function_type
    for attrs, types in ((op.arg_attrs, type.inputs), (op.res_attrs, type.results)):
        if attrs is not None and len(attrs) != len(types):
            raise op.error(f"expects {len(types)} attribute dictionaries, but has {len(attrs)}")
    if op.body.blocks and ir.types_of(op.body.block.arguments) != type.inputs:
        raise op.error("entry block arguments must match the function signature")
    if op.sym_visibility not in (None, "public", "private", "nested"):
        raise op.error("visibility expected to be one of public, private and nested")
    for last in (block.terminator for block in op.body.blocks):
        if isinstance(last, func.ReturnOp) or (last.has(ir.Trait.TERMINATOR) and not last.successors):
            returned = ir.types_of(last.operands)
            if returned != type.results:
                raise last.error(f"returns {list(returned)}, but @{op.sym_name} returns {list(type.results)}")


def verify_return(op: func.ReturnOp) -> None:
    if not isinstance(op.parent_op, func.FuncOp) or op.successors:
        raise op.error("expects parent op 'func.func', and no successors")


def verify_call(op: func.CallOp) -> None:
    actual = ir.function_type_of(op.operands, op.results)
    if actual != (expected := find_callee(op).function_type):
        raise op.error(f"has type '{actual}', but @{op.callee} has type '{expected}'")
