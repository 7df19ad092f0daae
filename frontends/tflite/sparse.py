"""The stored elements of a sparse tensor in; the bytes of the whole tensor out.

The file goes through the axes in some order, and then through those inside a block. At each such level it has all
indices, or else a list of them for each place that the levels before have reached.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import tflite

from qfuse import ir

if TYPE_CHECKING:
    from qfuse.frontends.tflite.reader import File, Tensor

# By the schema's `SparseIndexVector`.
_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}
# So many bytes of a whole tensor cost as much as one of the file.
_GROWTH = 64


def _numbers(file: File, level: Any, field: str) -> ir.Array:
    kind, table = file.read(getattr(level, f"{field}Type")), file.read(getattr(level, field))
    if not table or kind not in _VECTORS:
        return np.empty(0, np.int64)
    file.read((vector := _VECTORS[kind]()).Init, table.Bytes, table.Pos)
    return file.vector(vector, "Values").astype(np.int64)


def densify(file: File, tensor: Tensor, data: ir.Array) -> ir.Array:
    def require(condition: object) -> None:
        if not condition:
            raise tensor.error(f"its sparse indices do not fit the shape {list(tensor.shape)} and its data")

    size, width, rank = math.prod(tensor.shape), tensor.element.dtype.itemsize, len(tensor.shape)
    file.spend(size * width // _GROWTH)
    order, blocked = (file.vector(tensor.sparsity, field).tolist() for field in ("TraversalOrder", "BlockMap"))
    levels = file.tables(tensor.sparsity, "DimMetadata")
    require(sorted(order) == list(range(rank + len(blocked))) and len(levels) == len(order))
    require(len(set(blocked) & set(range(rank))) == len(blocked))
    extents, steps = list(tensor.shape), [math.prod(tensor.shape[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(blocked, rank):
        block = file.read(levels[order.index(inner)].DenseSize)
        require(block > 0 and not extents[axis] % block)
        extents, steps = [*extents, block], [*steps, steps[axis]]
        extents[axis], steps[axis] = extents[axis] // block, steps[axis] * block

    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if file.read(level.Format) == tflite.DimensionType.DENSE:
            require(file.read(level.DenseSize) == extents[axis] and len(places) * extents[axis] <= size)
            places = np.add.outer(places, np.arange(extents[axis]) * steps[axis]).ravel()
        else:
            bounds, indices = _numbers(file, level, "ArraySegments"), _numbers(file, level, "ArrayIndices")
            require(len(bounds) == len(places) + 1 and (bounds[0], bounds[-1]) == (0, len(indices)))
            require((np.diff(bounds) >= 0).all() and ((indices >= 0) & (indices < extents[axis])).all())
            places = np.repeat(places, np.diff(bounds)) + indices * steps[axis]
    require(len(data) == len(places) * width and (size or not len(places)))
    whole = np.zeros((size, width), np.uint8)
    whole[places] = data.reshape(-1, width)
    return whole.ravel()
