"""Recognizes constants, and folds ops on them with the interpreter."""

from collections.abc import Hashable, Sequence

import numpy as np

from qfuse import ir
from qfuse.backends.interpreter.evaluator import Evaluator, can_evaluate
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.tensor import ops_gen as tensor

PATTERNS = ir.Patterns()
# A few bytes of text can name a huge splat. A fold makes at most this many elements more than its operands store.
_MOST_NEW_ELEMENTS = 2**24


def materialize(builder: ir.Builder, array: ir.Array, type: ir.Type) -> ir.Value:
    attribute = (
        ir.DenseElements(type, array) if isinstance(type, ir.ShapedType) else ir.scalar_attribute(array.item(), type)
    )
    return builder.value(arith.ConstantOp(value=attribute))


def _can_be_constant(type: ir.Type) -> bool:
    shaped = isinstance(type, ir.TensorType | ir.VectorType) and type.is_fixed
    return isinstance(ir.element_type(type) if shaped else type, ir.IntegerType | ir.FloatType | ir.IndexType)


def is_worth_folding(results: Sequence[ir.Type], operands: Sequence[ir.Array]) -> bool:
    sizes = [*(array.size for array in operands), *(getattr(type, "size", 1) for type in results)]
    return max(sizes) <= _MOST_NEW_ELEMENTS + sum(ir.compact(array).size for array in operands)


@PATTERNS.on(ir.Operation)
def fold(op: ir.Operation, rewriter: ir.Rewriter) -> ir.Replacement:
    """Ops with regions are left alone: they broadcast, and their results would be larger than the model."""
    if op.regions or not op.operands or not op.has(ir.Trait.PURE) or op.name == "tensor.empty":
        return None
    operands = []
    for value in op.operands:
        if (constant := value.constant) is None:
            return None
        operands.append(constant)
    if not (can_evaluate(op) and all(_can_be_constant(result.type) for result in op.results)):
        return None
    if not is_worth_folding(ir.types_of(op.results), operands):
        return None
    try:
        arrays = Evaluator().apply(op, operands)
    except ir.Error:
        # The op fails if it runs, but it may never run.
        return None
    return [materialize(rewriter, array, result.type) for array, result in zip(arrays, op.results, strict=True)]


def tabulate(rewriter: ir.Rewriter) -> None:
    """Turns into a constant each new loop nest that reads only its own counters, such as the indices of a resize."""
    for op in rewriter.created:
        if op.name != "linalg.generic" or len(op.operands) > 1 or not op.results[0].shaped.is_fixed:
            continue
        body, result, unfilled = op.regions[0].block, op.results[0].shaped, op.operands[0].owner
        has_sizes = ir.has_free_sizes([value.known for inner in body for value in inner.results])
        if isinstance(unfilled, tensor.EmptyOp) and not (has_sizes or tensor.ExtractOp in map(type, body)):
            (array,) = Evaluator().apply(op, [np.zeros(result.shape, result.dtype)])
            op.replace_with([materialize(ir.Builder.before(op), array, result)])
            unfilled.erase()


def hoist(scope: ir.Operation) -> None:
    """Keeps one of each constant, at the top of its function."""
    for region in scope.regions:
        unique: dict[Hashable, ir.Operation] = {}
        for op in _ops_in_scope(region):
            if op.has(ir.Trait.CONSTANT) and not scope.has(ir.Trait.SYMBOL_TABLE):
                key = op.name, op.results[0].type, frozenset(op.attributes.items())
                if (first := unique.setdefault(key, op)) is not op:
                    op.replace_with(first.results)
            elif is_scope(op):
                hoist(op)
        for op in reversed(unique.values()):
            region.block.insert(op.detach(), region.block.first)


def is_scope(op: ir.Operation) -> bool:
    """Whether its regions must not use values from outside. An unregistered op may be isolated."""
    return op.has(ir.Trait.ISOLATED) or type(op) is ir.Operation


def _ops_in_scope(region: ir.Region) -> list[ir.Operation]:
    ops = []
    for op in (op for block in region.blocks for op in block):
        ops.append(op)
        for nested in op.regions if op.regions and not is_scope(op) else ():
            ops += _ops_in_scope(nested)
    return ops
