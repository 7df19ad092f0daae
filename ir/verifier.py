"""Checks ops against their definitions, and the IR against the rules of SSA."""

from collections.abc import Mapping, Sequence

from qfuse.ir.attributes import DenseArray
from qfuse.ir.codecs import CODECS
from qfuse.ir.core import SEGMENT_SIZES, Block, Operation, Region, Value
from qfuse.ir.diagnostics import HOOK_FAILURES, Error, Note
from qfuse.ir.dominance import dominator_tree
from qfuse.ir.groups import split_groups
from qfuse.ir.inference import infer_type
from qfuse.ir.types import (
    I1,
    I32,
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
_TERMINATOR = Trait.TERMINATOR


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


class _Verifier:
    def __init__(self) -> None:
        # Most ops repeat the types and attributes of an earlier one. The verifier keeps no type alive; the IR does.
        self._sound: set[tuple[object, ...]] = set()

    def check_op(self, op: Operation, visible: set[Value]) -> None:
        if not visible.issuperset(op.operands):
            position = next(position for position, operand in enumerate(op.operands) if operand not in visible)
            raise Error(f"operand #{position} does not dominate this use", op.location)
        if type(op) is not Operation and (form := op.form()) not in self._sound:
            _check_definition(op)
            self._sound.add(form)
        if op.successors:
            _check_successors(op)
        if op.regions:
            for region in op.regions:
                self._check_region(op, region, set() if op.has(Trait.ISOLATED) else visible)
            if op.has(Trait.SYMBOL_TABLE):
                _check_symbols(op)
        try:
            op.verify()
        except HOOK_FAILURES as error:
            raise op.error(f"is malformed: {error!r}") from error

    def _check_region(self, owner: Operation, region: Region, visible: set[Value]) -> None:
        """Visits the blocks down the dominator tree. `visible` holds the values of the blocks above."""
        children = dominator_tree(region)
        pending: list[Block | list[Value]] = [*region.blocks[:1]]
        while pending:
            block = pending.pop()
            if isinstance(block, list):
                visible.difference_update(block)
            else:
                pending += [self._check_block(owner, block, visible), *reversed(children[block])]
        if len(children) < len(region.blocks):
            # Every value dominates a block that is never reached.
            defined = [value for block in region.blocks for value in _definitions(block)]
            visible.update(defined)
            for block in (block for block in region.blocks if block not in children):
                visible.difference_update(_definitions(block))
                self._check_block(owner, block, visible)
            visible.difference_update(defined)

    def _check_block(self, owner: Operation, block: Block, visible: set[Value]) -> list[Value]:
        """Adds the block's values to `visible`, and gives them."""
        visible.update(block.arguments)
        for op in block:
            if _TERMINATOR in op.DEFINITION.traits and op is not block.last:
                raise op.error("must be the last operation in the parent block")
            self.check_op(op, visible)
            visible.update(op.results)
        _check_terminator(owner, block)
        return _definitions(block)


def _definitions(block: Block) -> list[Value]:
    return [*block.arguments, *[result for op in block for result in op.results]]


def _check_successors(op: Operation) -> None:
    region = op.parent.parent if op.parent else None
    if op.next or not (type(op) is Operation or op.has(Trait.TERMINATOR)):
        raise op.error("has successors, but does not end its block")
    if not region or any(block.parent is not region or block is region.block for block in op.successors):
        raise op.error("may branch only within its region, and not to the entry block")


def _check_terminator(owner: Operation, block: Block) -> None:
    if type(owner) is Operation or owner.has(Trait.NO_TERMINATOR):
        return
    if not block.last:
        raise Error("empty block: expect at least a terminator", owner.location)
    if type(block.last) is not Operation and not block.last.has(Trait.TERMINATOR):
        raise Error(f"block with no terminator, has '{block.last.name}'", block.last.location)


def _check_symbols(table: Operation) -> None:
    seen: dict[Attribute, Operation] = {}
    for op in (op for block in table.regions[0].blocks for op in block):
        if (name := op.attributes.get("sym_name")) and (first := seen.setdefault(name, op)) is not op:
            note = Note("see existing symbol definition here", first.location)
            raise Error(f"redefinition of symbol named '{str(name)[1:-1]}'", op.location, [note])


def _check_definition(op: Operation) -> None:
    definition = op.DEFINITION
    for name, kind in definition.attrs.items():
        if name not in op.attributes:
            if not kind.optional:
                raise op.error(f"requires attribute '{name}'")
        elif CODECS[kind.storage].decode(op.attributes[name], kind) is None:
            raise op.error(f"attribute '{name}' failed to satisfy constraint: {kind.describe()}")
    extra_regions = len(op.regions) - len(definition.regions)
    if extra_regions < 0 or (extra_regions and not op.has(Trait.REPEATED_REGION)):
        raise op.error(f"requires {len(definition.regions)} regions, but has {len(op.regions)}")
    segments = op.attributes.get(SEGMENT_SIZES)
    if definition.segmented and not (isinstance(segments, DenseArray) and segments.element == I32):
        raise op.error(f"requires attribute '{SEGMENT_SIZES}', an array of i32")
    types = _check_slots(op, "operand", op.operands, definition.operands, segments)
    types |= _check_slots(op, "result", op.results, definition.results, None)
    for name, slot in (definition.operands | definition.results).items():
        for actual in types[name] if slot.inferred else ():
            if slot.inferred and actual != (expected_type := infer_type(slot.inferred, types, op.attributes)):
                raise op.error(f"requires '{name}' to have type '{expected_type}', but got '{actual}'")
    if op.has(Trait.ELEMENTWISE):
        # Scalars may stand among shaped operands, as the condition of a select does.
        shapes = {with_element(value.type, I1) for value in op.operands} - {I1} or {I1}
        if len(shapes) > 1 or shapes != {with_element(value.type, I1) for value in op.results}:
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
                expected = slots[name].types.describe(verbose=True)
                raise op.error(f"{role} #{position} must be {expected}, but got '{values[position].type}'")
    return {name: [values[position].type for position in positions] for name, positions in groups.items()}
