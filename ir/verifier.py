"""Checks ops against their definitions, and the IR against the rules of SSA."""

from collections.abc import Mapping, Sequence

from qfuse.ir.codecs import CODECS
from qfuse.ir.core import SEGMENT_SIZES, Block, Operation, Region, Value, split_groups
from qfuse.ir.diagnostics import Error
from qfuse.ir.inference import infer_type
from qfuse.ir.types import (
    I1,
    Attribute,
    FloatType,
    IntegerType,
    MemRefType,
    QuantizedType,
    ShapedType,
    TensorType,
    Type,
    UnrankedType,
    VectorType,
    element_type,
    with_element,
)
from qfuse.tools.tblgen.records import Slot, Trait, TypeSet

_CONTAINERS: dict[type, str] = {TensorType: "tensor", MemRefType: "memref", VectorType: "vector"}
_FAMILIES: dict[type, str] = {IntegerType: "integer", FloatType: "float", QuantizedType: "quantized"}


def verify(root: Operation) -> None:
    """Raises an `Error` at the first op that is malformed."""
    _Verifier().check_op(root, set(root.operands))


def admits(types: TypeSet, candidate: Type) -> bool:
    container = (
        candidate.container if isinstance(candidate, UnrankedType) else _CONTAINERS.get(type(candidate), "scalar")
    )
    if types.containers and container not in types.containers:
        return False
    if types.ranks and isinstance(candidate, ShapedType) and candidate.rank not in types.ranks:
        return False
    element = element_type(candidate)
    if not types.elements or _FAMILIES.get(type(element)) in types.elements:
        return True
    if isinstance(element, IntegerType) and element.prefix == "i" and "signless" in types.elements:
        return True
    return not isinstance(element, QuantizedType) and str(element).partition("<")[0] in types.elements


def describe(types: TypeSet) -> str:
    ranks = "/".join(f"{rank}D" for rank in types.ranks)
    elements = f"of {' or '.join(types.elements)} values" if types.elements else ""
    return " ".join(filter(None, (ranks, " or ".join(types.containers), elements)))


class _Verifier:
    def __init__(self) -> None:
        # Most ops repeat the types and attributes of an earlier one. The verifier keeps no type alive; the IR does.
        self._sound: set[tuple[object, ...]] = set()

    def check_op(self, op: Operation, visible: set[Value]) -> None:
        for position, operand in enumerate(op.operands):
            if operand not in visible:
                raise Error(f"operand #{position} does not dominate this use", op.location)
        if type(op) is not Operation:
            key = (
                type(op),
                len(op.operands),
                len(op.regions),
                *[id(value.type) for value in (*op.operands, *op.results)],
                *[(name, id(attribute)) for name, attribute in op.attributes.items()],
            )
            if key not in self._sound:
                _check_definition(op)
                self._sound.add(key)
        for region in op.regions:
            self._check_region(op, region, set() if op.has(Trait.ISOLATED) else visible)
        if op.regions and op.has(Trait.SYMBOL_TABLE):
            _check_symbols(op)
        op.verify()

    def _check_region(self, owner: Operation, region: Region, visible: set[Value]) -> None:
        for block, dominators in _dominators(region).items():
            defined = [value for other in dominators if other is not block for value in _definitions(other)]
            visible.update(defined, block.arguments)
            for op in block:
                if op.next and op.has(Trait.TERMINATOR):
                    raise op.error("must be the last operation in the parent block")
                self.check_op(op, visible)
                visible.update(op.results)
            visible.difference_update(defined, _definitions(block))
            _check_terminator(owner, block)


def _definitions(block: Block) -> list[Value]:
    return [*block.arguments, *(result for op in block for result in op.results)]


def _dominators(region: Region) -> dict[Block, set[Block]]:
    """For each block, those that lie on every path to it from the entry."""
    dominators = {block: {block} if block is region.block else set(region.blocks) for block in region.blocks}
    changed = len(dominators) > 1
    while changed:
        changed = False
        for block in region.blocks:
            for successor in block.last.successors if block.last else ():
                common = dominators[successor] & (dominators[block] | {successor})
                changed |= common != dominators[successor]
                dominators[successor] = common
    return dominators


def _check_terminator(owner: Operation, block: Block) -> None:
    if type(owner) is Operation or owner.has(Trait.NO_TERMINATOR):
        return
    if not block.last:
        raise Error("empty block: expect at least a terminator", owner.location)
    if type(block.last) is not Operation and not block.last.has(Trait.TERMINATOR):
        raise Error(f"block with no terminator, has '{block.last.name}'", block.last.location)


def _check_symbols(table: Operation) -> None:
    seen: set[Attribute] = set()
    for op in (op for block in table.regions[0].blocks for op in block):
        if name := op.attributes.get("sym_name"):
            if name in seen:
                raise Error(f"redefinition of symbol named '{str(name)[1:-1]}'", op.location)
            seen.add(name)


def _check_definition(op: Operation) -> None:
    definition = op.DEFINITION
    for name, kind in definition.attrs.items():
        if name not in op.attributes:
            if not kind.optional:
                raise op.error(f"requires attribute '{name}'")
        elif CODECS[kind.storage].decode(op.attributes[name], kind) is None:
            expected = ", ".join(kind.cases) or f"{kind.detail} {kind.storage.replace('_', ' ')}".strip()
            raise op.error(f"attribute '{name}' failed to satisfy constraint: {expected}")
    if len(op.regions) != len(definition.regions):
        raise op.error(f"requires {len(definition.regions)} regions, but has {len(op.regions)}")
    if definition.segmented and SEGMENT_SIZES not in op.attributes:
        raise op.error(f"requires attribute '{SEGMENT_SIZES}'")
    types = _check_slots(op, "operand", op.operands, definition.operands, op.attributes.get(SEGMENT_SIZES))
    types |= _check_slots(op, "result", op.results, definition.results, None)
    for name, slot in (definition.operands | definition.results).items():
        for actual in types[name] if slot.inferred else ():
            if slot.inferred and actual != (expected_type := infer_type(slot.inferred, types, op.attributes)):
                raise op.error(f"requires '{name}' to have type '{expected_type}', but got '{actual}'")
    if op.has(Trait.ELEMENTWISE):
        shapes = {with_element(value.type, I1) for value in (*op.operands, *op.results)}
        if not shapes <= {I1, with_element(op.results[0].type, I1)}:
            raise op.error("requires the same shape for all operands and results")


def _check_slots(
    op: Operation, role: str, values: Sequence[Value], slots: Mapping[str, Slot], segments: Attribute | None
) -> dict[str, list[Type]]:
    try:
        groups = split_groups(range(len(values)), slots, segments)
    except (ValueError, TypeError):
        raise op.error(f"expected {len(slots)} {role}s ({', '.join(slots)}), but found {len(values)}") from None
    for name, positions in groups.items():
        for position in positions:
            if not admits(slots[name].types, values[position].type):
                expected = describe(slots[name].types)
                raise op.error(f"{role} #{position} must be {expected}, but got '{values[position].type}'")
    return {name: [values[position].type for position in positions] for name, positions in groups.items()}
