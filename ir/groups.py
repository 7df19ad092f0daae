"""How an op's flat list of operands, or of results, divides among the named slots of its definition."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from qfuse.ir.attributes import DenseArray
from qfuse.ir.types import I32, Attribute
from qfuse.tools.tblgen.records import Arity, Definition, Slot

T = TypeVar("T")
_ONE = Arity.ONE


def span(slots: Mapping[str, Slot], name: str, count: int, segments: Attribute | None) -> slice:
    """Where one slot lies among the `count` values of a verified op."""
    start = 0
    for index, (each, slot) in enumerate(slots.items()):
        if isinstance(segments, DenseArray):
            size = segments.values[index]
        else:
            size = 1 if slot.arity is _ONE else count - len(slots) + 1
        if each == name:
            return slice(start, start + size)
        start += size
    raise KeyError(name)


def split_groups(items: Sequence[T], slots: Mapping[str, Slot], segments: Attribute | None) -> dict[str, Sequence[T]]:
    """Deals a flat list out to named slots. Raises ValueError if the count does not fit."""
    if isinstance(segments, DenseArray):
        sizes = list(segments.values)
    else:
        sizes = [1 if slot.arity is _ONE else len(items) - len(slots) + 1 for slot in slots.values()]
    groups, start = {}, 0
    for (name, slot), size in zip(slots.items(), sizes, strict=True):
        if size != 1 and (size < 0 or slot.arity is _ONE or (size > 1 and slot.arity is Arity.OPTIONAL)):
            raise ValueError(name)
        groups[name] = items[start : start + size]
        start += size
    if start != len(items):
        raise ValueError(start)
    return groups


def equal_segments(definition: Definition, count: int) -> DenseArray:
    """MLIR states no sizes for ops, such as `linalg.reduce`, whose runs of operands are all equally long."""
    single = [slot.arity is _ONE for slot in definition.operands.values()]
    size = (count - sum(single)) // single.count(False)
    return DenseArray(I32, tuple(1 if is_single else size for is_single in single))
