"""What the ops that `tensor` and `memref` share mean."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.semantics import Semantics
from qfuse.dialects.shaped import Slice, fits, is_inside, kept_dimensions


def slice_view(op: Any, whole: ir.Array, shape: Sequence[int], dynamic: Sequence[ir.Array]) -> ir.Array:
    """The part of `whole` that a slice op names, as a view with the dimensions that `shape` keeps."""
    values = map(int, dynamic)
    offsets, sizes, strides = (mixed.merge(getattr(op, f"static_{part}"), values) for part in Slice._fields)
    if not all(map(is_inside, offsets, sizes, strides, whole.shape)) or min(offsets, default=0) < 0:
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
    if not fits(op.results[0].type, source.shape):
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


def shared_semantics(ops: ModuleType) -> Semantics:
    """For the ops that `shaped_ops.shape_ops` has declared in a generated module."""
    semantics = Semantics()
    semantics.of(ops.DimOp)(dimension)
    semantics.of(ops.CollapseShapeOp)(collapse)
    semantics.of(ops.ExpandShapeOp)(expand)
    semantics.of(ops.CastOp)(cast)
    semantics.of(ops.ReshapeOp)(reshape)
    semantics.plain({ops.RankOp: np.ndim})
    return semantics
