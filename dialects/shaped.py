"""Slices, and how shapes fit together, for tensors and memrefs alike."""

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

    @staticmethod
    def box(offsets: Sequence[mixed.Size], sizes: Sequence[mixed.Size], strides: Sequence[int] = ()) -> "Slice":
        """Without strides, it takes every element in the box."""
        return Slice(offsets, sizes, strides or [1] * len(sizes))

    def arguments(self) -> dict[str, Any]:
        """The keywords that build a slice op."""
        arguments: dict[str, Any] = {}
        for part, sizes in self._asdict().items():
            arguments[part], arguments[f"static_{part}"] = mixed.split(sizes)
        return arguments


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...] | None:
    """By NumPy's rule, or None if they do not fit. A free size is taken not to be the 1 that is repeated."""
    backs = range(max(map(len, shapes)), 0, -1)
    columns = [[shape[-back] for shape in shapes if len(shape) >= back and shape[-back] != 1] for back in backs]
    fit = all(ir.agree(sizes[0], size) for sizes in columns for size in sizes[1:])
    return tuple(ir.simplest(*sizes or [1]) for sizes in columns) if fit else None


def kept_dimensions(sizes: Sequence[int], shape: Sequence[int]) -> list[int] | None:
    """Which of a slice's dimensions its type keeps. It may drop those of size 1."""
    kept: list[int] = []
    for axis, size in enumerate(sizes):
        if len(kept) < len(shape) and size == shape[len(kept)]:
            kept.append(axis)
        elif size != 1:
            return None
    return kept if len(kept) == len(shape) else None


def is_inside(offset: int, size: int, stride: int, extent: int) -> bool:
    last = offset + (size - 1) * stride
    if not ir.is_fixed(size) and stride > 0:
        # It may turn out to be empty.
        return ir.at_most(0, size) and ir.at_most(0, offset) and ir.at_most(last + 1, extent)
    return size == 0 or all(map(ir.at_most, (1, 0, offset + 1, 0, last + 1), (size, offset, extent, last, extent)))


def compatible(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether two shapes can be the same. A dynamic size matches any."""
    return len(first) == len(second) and all(
        ir.DYNAMIC in pair or ir.agree(*pair) for pair in zip(first, second, strict=True)
    )


def fits(type: ir.Type, shape: Sequence[int]) -> bool:
    return not isinstance(type, ir.ShapedType) or compatible(type.shape, shape)
