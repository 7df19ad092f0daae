"""Common subexpression elimination: a pure op that repeats one above it is replaced by that one."""

from collections.abc import Hashable

from qfuse import ir
from qfuse.transforms.common.constants import is_scope


def eliminate_common_subexpressions(root: ir.Operation) -> None:
    _visit_regions(root, {})
    ir.erase_dead_ops(root)


def _visit_regions(owner: ir.Operation, known: dict[Hashable, ir.Operation]) -> None:
    """`known` holds the ops that dominate this one."""
    if is_scope(owner):
        known = {}
    for block in owner.blocks:
        size = len(known)
        for op in block:
            if op.regions:
                _visit_regions(op, known)
            if not op.results or not ir.is_pure(op):
                continue
            # An index that comes from nothing, as that of `linalg.index` does, depends on where its op stands.
            placed = not op.operands and op.results[0].type == ir.INDEX and not op.has(ir.Trait.CONSTANT)
            if (first := known.setdefault((structure(op, {}), placed and block), op)) is not op:
                op.replace_with(first.results)
        while len(known) > size:
            known.popitem()


def structure(op: ir.Operation, local: dict[ir.Value, Hashable]) -> Hashable:
    """A value that is equal for ops that compute the same. `local` numbers the values defined inside the outermost."""
    operands = tuple(local.get(value, value) for value in op.operands)
    inputs = frozenset(operands) if len(operands) == 2 and op.has(ir.Trait.COMMUTATIVE) else operands
    body: list[Hashable] = []
    for region in op.regions:
        for block in region.blocks:
            local.update({value: len(local) + value.index for value in block.arguments})
            body.append((region.blocks.index(block), *(value.type for value in block.arguments)))
            body += [structure(inner, local) for inner in block]
        body.append(None)
    local.update({value: len(local) + value.index for value in op.results})
    return op.name, inputs, ir.types_of(op.results), frozenset(op.attributes.items()), op.successors, tuple(body)
