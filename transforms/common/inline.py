"""Replaces each call by a copy of its callee's body."""

import graphlib

from qfuse import ir
from qfuse.dialects.func import ops_gen as func
from qfuse.ir import limits
from qfuse.transforms.common.symbols import erase_dead_symbols, symbol_table


def inline_calls(module: ir.Operation) -> None:
    """Calls of declarations, and of functions with several blocks, stay."""
    functions = {name: op for name, op in symbol_table(module).items() if isinstance(op, func.FuncOp)}
    inlinable = {
        name
        for name, op in functions.items()
        if len(op.body.blocks) == 1 and isinstance(op.body.block.last, func.ReturnOp)
    }
    calls = {
        name: [op for op in function.walk() if isinstance(op, func.CallOp) and op.callee in inlinable]
        for name, function in functions.items()
    }
    order = _callees_first(calls)
    # Each level of calls can double the size, so it is counted before anything is copied.
    added: dict[str, int] = {}
    sizes = {name: sum(1 for _ in function.walk()) for name, function in functions.items()}
    for name in order:
        added[name] = sum(sizes[call.callee] + added[call.callee] for call in calls[name])
        if added[name] > limits.INLINED_OPS:
            raise functions[name].error(f"would grow by more than {limits.INLINED_OPS:,} ops if its calls were inlined")
    for call in (call for name in order for call in calls[name]):
        call.replace_with(ir.Builder.before(call).inline(functions[call.callee].body.block, call.operands))
    erase_dead_symbols(module)
    for op in module.regions[0].block:
        if op.has(ir.Trait.SYMBOL_TABLE):
            inline_calls(op)


def _callees_first(calls: dict[str, list[func.CallOp]]) -> list[str]:
    graph = {name: [call.callee for call in made] for name, made in calls.items()}
    try:
        return list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        call = next(call for call in calls[cycle[0]] if call.callee == cycle[1])
        raise call.error(f"is recursive, and cannot be inlined: {' -> '.join(f'@{name}' for name in cycle)}") from None
