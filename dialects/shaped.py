"""The checks and the meaning of slices and reshapes, which are the same on tensors and on memrefs."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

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


def _is_inside(offset: int, size: int, stride: int, extent: int) -> bool:
    last = offset + (size - 1) * stride
    if not ir.is_fixed(size) and stride > 0:
        # It may turn out to be empty.
        return ir.at_most(0, size) and ir.at_most(0, offset) and ir.at_most(last + 1, extent)
    return size == 0 or all(map(ir.at_most, (1, 0, offset + 1, 0, last + 1), (size, offset, extent, last, extent)))


def verify_slice(op: ir.Operation) -> None:
    """The whole is the destination of an insertion, or the source of an extraction."""
    inserts = "dest" in op.DEFINITION.operands
    whole, part = (value.shaped for value in (op.operands[1::-1] if inserts else (op.operands[0], op.results[0])))
    offsets, sizes, strides = (getattr(op, f"static_{name}") for name in Slice._fields)
    for name, constants in zip(Slice._fields, (offsets, sizes, strides), strict=True):
        mixed.check_count(op, name[:-1], constants, op.group(name), whole.rank)
    if kept_dimensions(sizes, part.shape) is None or whole.element != part.element:
        raise op.error(f"type '{part}' does not match the sizes of the slice")
    for axis, along in enumerate(zip(offsets, sizes, strides, whole.shape, strict=True)):
        if ir.DYNAMIC not in along and not _is_inside(*along):
            raise op.error(f"slice along dimension {axis} runs out-of-bounds")


def verify_indices(op: ir.Operation) -> None:
    """The indices follow the operand that they index."""
    count = len(op.group("indices"))
    if count != (rank := op.operands[-count - 1].shaped.rank):
        raise op.error(f"incorrect number of indices: expected {rank}, but got {count}")


def _fits(type: ir.Type, shape: Sequence[int]) -> bool:
    if not isinstance(type, ir.ShapedType):
        return True
    pairs = zip(type.shape, shape, strict=True)
    return type.rank == len(shape) and all(ir.DYNAMIC in pair or ir.agree(*pair) for pair in pairs)


def verify_compatible(op: ir.Operation) -> None:
    """The two values of a cast or a copy."""
    first, second = (value.type for value in (*op.operands, *op.results))
    same_shape = not isinstance(second, ir.ShapedType) or _fits(first, second.shape)
    if not same_shape or ir.element_type(first) != ir.element_type(second):
        raise op.error(f"requires compatible shapes and the same element type, but got '{first}' and '{second}'")


def verify_reshape(op: Any) -> None:
    if ir.element_type(op.source.type) != ir.element_type(op.result.type):
        raise op.error("element types of source and result should be the same")
    if isinstance(op.result.type, ir.ShapedType) and op.shape.shape != (op.result.type.rank,):
        raise op.error("length of shape operand differs from the result's rank")


def verify_reinterpretation(op: Any) -> None:
    result = op.result.shaped
    for name, count in zip(Slice._fields, (1, result.rank, result.rank), strict=True):
        mixed.check_count(op, name[:-1], getattr(op, f"static_{name}"), op.group(name), count)
    if not _fits(result, op.static_sizes) or ir.element_type(op.source.type) != result.element:
        raise op.error(f"type '{result}' does not match the sizes and the source's element type")


def verify_regrouping(op: Any) -> None:
    few, many = op.result.shaped, op.source.shaped
    if op.name.endswith("expand_shape"):
        few, many = many, few
        mixed.check_count(op, "output shape", op.static_output_shape, op.output_shape, many.rank)
        if not _fits(many, op.static_output_shape):
            raise op.error(f"type '{many}' does not match the output shape")
    groups = op.reassociation or [range(many.rank)]
    if len(op.reassociation) != few.rank or [axis for group in groups for axis in group] != list(range(many.rank)):
        raise op.error("expected a group of consecutive dimensions for each collapsed one")
    sizes = [[many.shape[axis] for axis in group] for group in groups]
    merged = tuple(ir.DYNAMIC if ir.DYNAMIC in group else math.prod(group) for group in sizes)
    if not all(map(ir.agree, merged, few.shape or (1,))) or few.element != many.element:
        raise op.error(f"expected the collapsed type to match '{many}', but got '{few}'")


def slice_view(op: Any, whole: ir.Array, shape: Sequence[int], dynamic: Sequence[ir.Array]) -> ir.Array:
    """The part of `whole` that a slice op names, as a view with the dimensions that `shape` keeps."""
    values = map(int, dynamic)
    offsets, sizes, strides = (mixed.merge(getattr(op, f"static_{part}"), values) for part in Slice._fields)
    if not all(map(_is_inside, offsets, sizes, strides, whole.shape)) or min(offsets, default=0) < 0:
        raise op.error(f"takes {sizes} elements at {offsets} from an operand of shape {list(whole.shape)}")
    corner: Any = (*(slice(offset, None) for offset in offsets), ...)
    # NumPy's slices cannot have a step of 0.
    steps = [stride * step if size > 1 else 0 for size, stride, step in zip(sizes, strides, whole.strides, strict=True)]
    view = as_strided(whole[corner], sizes, steps)
    return view.reshape([sizes[axis] for axis in kept_dimensions(op.static_sizes, shape) or ()])


def extract(op: Any, source: ir.Array, *dynamic: ir.Array) -> ir.Array:
    return slice_view(op, source, op.result.shape, dynamic)


def sizes_of(op: ir.Operation, dynamic: Sequence[ir.Array]) -> list[int]:
    """The shape of the result of an op that has an operand for each dynamic size."""
    shape = mixed.merge(op.results[0].shape, map(int, dynamic))
    if min(shape, default=0) < 0:
        raise op.error(f"has a negative size in {shape}")
    return shape


def _check_indices(op: ir.Operation, array: ir.Array, indices: Sequence[ir.Array]) -> None:
    if any(((index < 0) | (index >= size)).any() for index, size in zip(indices, array.shape, strict=True)):
        raise op.error(f"has an index outside a {op.name.partition('.')[0]} of shape {list(array.shape)}")


def element(op: ir.Operation, source: ir.Array, *indices: ir.Array) -> Any:
    _check_indices(op, source, indices)
    return source[indices]


def store(op: ir.Operation, value: ir.Array, dest: ir.Array, *indices: ir.Array) -> list[ir.Array]:
    _check_indices(op, dest, indices)
    dest[indices] = value
    return []


def cast(op: ir.Operation, source: ir.Array) -> ir.Array:
    if not _fits(op.results[0].type, source.shape):
        raise op.error(f"cannot give type '{op.results[0].type}' to an operand of shape {list(source.shape)}")
    return source


def reshape(op: ir.Operation, source: ir.Array, shape: ir.Array) -> ir.Array:
    sizes = shape.tolist()
    if min(sizes, default=0) < 0 or math.prod(sizes) != source.size:
        raise op.error(f"cannot give shape {sizes} to an operand of shape {list(source.shape)}")
    return cast(op, source.reshape(sizes))


def dimension(op: ir.Operation, source: ir.Array, index: ir.Array) -> Any:
    if ((index < 0) | (index >= source.ndim)).any():
        raise op.error(f"asks for dimension {index} of an operand of rank {source.ndim}")
    return np.take(source.shape, index)


def collapse(op: Any, source: ir.Array) -> ir.Array:
    return source.reshape([math.prod(source.shape[axis] for axis in group) for group in op.reassociation])


def expand(op: Any, source: ir.Array, *sizes: ir.Array) -> ir.Array:
    return source.reshape(mixed.merge(op.static_output_shape, map(int, sizes)))
