"""Replaces each call by a copy of its callee's body."""

import graphlib

from qfuse import ir
from qfuse.dialects.func import ops_gen as func
from qfuse.ir import limits
from qfuse.transforms.common.symbols import erase_dead_symbols, modules_in, symbol_table


def inline_calls(root: ir.Operation) -> None:
    """Calls of declarations, and of functions with several blocks, stay."""
    erase_dead_symbols(root)
    # Most private functions die once the public ones are done, and need no work of their own.
    for private in (False, True):
        for module in modules_in(root):
            functions = {name: op for name, op in symbol_table(module).items() if isinstance(op, func.FuncOp)}
            bodies = {name: op.body.block for name, op in functions.items() if _is_one_block(op)}
            _check_finite(functions, bodies)
            for function in functions.values():
                if (function.sym_visibility == "private") == private:
                    _expand(function, bodies)
        erase_dead_symbols(root)


def _is_one_block(function: func.FuncOp) -> bool:
    return len(function.body.blocks) == 1 and isinstance(function.body.block.last, func.ReturnOp)


def _calls(op: ir.Operation, bodies: dict[str, ir.Block]) -> list[func.CallOp]:
    return [inner for inner in op.walk() if isinstance(inner, func.CallOp) and inner.callee in bodies]


def _expand(function: func.FuncOp, bodies: dict[str, ir.Block]) -> None:
    pending = _calls(function, bodies)
    while pending:
        call = pending.pop()
        rewriter = ir.Rewriter(call)
        call.replace_with(rewriter.inline(bodies[call.callee], call.operands))
        pending += [inner for op in rewriter.created for inner in _calls(op, bodies)]


def _check_finite(functions: dict[str, func.FuncOp], bodies: dict[str, ir.Block]) -> None:
    """Each level of calls can double the size, so the outcome is measured before anything is copied."""
    calls = {name: _calls(function, bodies) for name, function in functions.items()}
    sizes: dict[str, int] = {}
    depths: dict[str, int] = {}
    for name in _callees_first(calls):
        levels = _levels(functions[name])
        added = sum(sizes[call.callee] for call in calls[name])
        sizes[name] = len(levels) + added
        depths[name] = max([*levels.values(), *(levels[call] + depths[call.callee] - 1 for call in calls[name])])
        if added > limits.INLINED_OPS or depths[name] > limits.NESTING:
            bounds = f"gain over {limits.INLINED_OPS:,} ops or nest deeper than {limits.NESTING} levels"
            raise functions[name].error(f"would {bounds} if its calls were inlined")
        limits.allow_recursion(depths[name])


def _levels(function: ir.Operation) -> dict[ir.Operation | None, int]:
    """How deep in the function each op lies."""
    levels: dict[ir.Operation | None, int] = {}
    for op in function.walk():
        levels[op] = levels.get(op.parent_op, -1) + 1
    return levels


def _callees_first(calls: dict[str, list[func.CallOp]]) -> list[str]:
    graph = {name: [call.callee for call in made] for name, made in calls.items()}
    try:
        return list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        call = next(call for call in calls[cycle[0]] if call.callee == cycle[1])
        raise call.error(f"is recursive, and cannot be inlined: {' -> '.join(f'@{name}' for name in cycle)}") from None
