"""The checks and the meaning of slices and reshapes, which are the same on tensors and on memrefs."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from qfuse import ir
from qfuse.dialects import mixed


class Slice(NamedTuple):
    offsets: Sequence[mixed.Size]
    sizes: Sequence[mixed.Size]
    strides: Sequence[mixed.Size]

    @staticmethod
    def of(op: ir.Operation) -> "Slice":
        return Slice(*(mixed.merge(getattr(op, f"static_{part}"), op.group(part)) for part in Slice._fields))

    def arguments(self) -> dict[str, Any]:
        """The keywords that build a slice op."""
        arguments: dict[str, Any] = {}
        for part, sizes in self._asdict().items():
            arguments[part], arguments[f"static_{part}"] = mixed.split(sizes)
        return arguments


def kept_dimensions(sizes: Sequence[int], shape: Sequence[int]) -> list[int] | None:
    """Which of a slice's dimensions its type keeps. It may drop those of size 1."""
    kept: list[int] = []
    for axis, size in enumerate(sizes):
        if len(kept) < len(shape) and size == shape[len(kept)]:
            kept.append(axis)
        elif size != 1:
            return None
    return kept if len(kept) == len(shape) else None


def verify_slice(op: ir.Operation) -> None:
    """The whole is the result of an insertion, or the source of an extraction."""
    whole, part = op.operands[0].shaped, op.results[0].shaped
    if "dest" in op.DEFINITION.operands:
        whole, part = part, whole
    offsets, sizes, strides = (getattr(op, f"static_{name}") for name in Slice._fields)
    for name, constants in zip(Slice._fields, (offsets, sizes, strides), strict=True):
        mixed.check_count(op, name[:-1], constants, op.group(name), whole.rank)
    if kept_dimensions(sizes, part.shape) is None or whole.element != part.element:
        raise op.error(f"type '{part}' does not match the sizes of the slice")
    for axis, (offset, size, stride, extent) in enumerate(zip(offsets, sizes, strides, whole.shape, strict=True)):
        known = ir.DYNAMIC not in (offset, size, stride, extent)
        if known and size and not (size > 0 and 0 <= offset < extent and 0 <= offset + (size - 1) * stride < extent):
            raise op.error(f"slice along dimension {axis} runs out-of-bounds")


def verify_regrouping(op: Any) -> None:
    few, many = op.result.shaped, op.source.shaped
    if op.name.endswith("expand_shape"):
        few, many = many, few
        mixed.check_count(op, "output shape", op.static_output_shape, op.output_shape, many.rank)
    groups = op.reassociation or [range(many.rank)]
    if len(op.reassociation) != few.rank or [axis for group in groups for axis in group] != list(range(many.rank)):
        raise op.error("expected a group of consecutive dimensions for each collapsed one")
    sizes = [[many.shape[axis] for axis in group] for group in groups]
    merged = tuple(ir.DYNAMIC if ir.DYNAMIC in group else math.prod(group) for group in sizes)
    if merged != (few.shape or (1,)) or few.element != many.element:
        raise op.error(f"expected the collapsed type to match '{many}', but got '{few}'")


def slice_view(op: Any, whole: ir.Array, shape: Sequence[int], dynamic: Sequence[ir.Array]) -> ir.Array:
    """The part of `whole` that a slice op names, as a view with the dimensions that `shape` keeps."""
    values = map(int, dynamic)
    offsets, sizes, strides = (mixed.merge(getattr(op, f"static_{part}"), values) for part in Slice._fields)
    starts: Any = (*(slice(offset, None, stride or 1) for offset, stride in zip(offsets, strides, strict=True)), ...)
    ends: Any = (*map(slice, sizes), ...)
    view: ir.Array = whole[starts][ends]
    if view.shape != tuple(sizes) or min(offsets, default=0) < 0:
        raise op.error(f"takes {sizes} elements at {offsets} from an operand of shape {list(whole.shape)}")
    return view.reshape([sizes[axis] for axis in kept_dimensions(op.static_sizes, shape) or ()])


def extract(op: Any, source: ir.Array, *dynamic: ir.Array) -> ir.Array:
    return slice_view(op, source, op.result.shape, dynamic)


def dimension(op: ir.Operation, source: ir.Array, index: ir.Array) -> int:
    if not 0 <= index < source.ndim:
        raise op.error(f"asks for dimension {index} of an operand of rank {source.ndim}")
    return int(source.shape[int(index)])


def collapse(op: Any, source: ir.Array) -> ir.Array:
    return source.reshape([math.prod(source.shape[axis] for axis in group) for group in op.reassociation])


def expand(op: Any, source: ir.Array, *sizes: ir.Array) -> ir.Array:
    return source.reshape(mixed.merge(op.static_output_shape, map(int, sizes)))
