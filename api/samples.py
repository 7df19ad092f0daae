"""Inputs for a model: seeded noise, and stacks that hold one sample for each of several calls."""

from collections.abc import Sequence

import numpy as np

from qfuse import ir
from qfuse.api.signature import TensorSpec


def random_inputs(specs: Sequence[TensorSpec], shapes: Sequence[Sequence[int]] | None = None) -> list[ir.Array]:
    """The same noise every time. Without `shapes`, free sizes are 1."""
    generator = np.random.default_rng(0)
    shapes = shapes or [[1 if size < 0 else size for size in spec.shape] for spec in specs]
    return [_noise(spec, shape, generator) for spec, shape in zip(specs, shapes, strict=False)]


def _noise(spec: TensorSpec, shape: Sequence[int], generator: np.random.Generator) -> ir.Array:
    if spec.dtype.kind not in "iub":
        return generator.standard_normal(shape).astype(spec.dtype)
    # Wide integers without a scale are likely to be indices, which must stay in bounds.
    if spec.dtype.kind == "b" or (spec.scale is None and spec.dtype.itemsize > 2):
        return generator.integers(0, 2, shape).astype(spec.dtype)
    limits = np.iinfo(spec.dtype)
    return generator.integers(limits.min, limits.max, shape, spec.dtype, endpoint=True)


def unstack(specs: Sequence[TensorSpec], arrays: Sequence[ir.Array]) -> list[list[ir.Array]] | None:
    """The inputs of each call, or None if the arrays are no stack.

    Samples lie along a new first axis, or along the model's own first axis where that has size 1.
    """
    counts = {len(array) if array.ndim else 0 for array in arrays}
    if len(counts) != 1 or 0 in counts or len(arrays) != len(specs):
        return None
    if all(map(TensorSpec.admits, specs, (array.shape for array in arrays))):
        return None
    stacks = [
        array if array.ndim > len(spec.shape) else array[:, None] for spec, array in zip(specs, arrays, strict=True)
    ]
    if not all(map(TensorSpec.admits, specs, (stack.shape[1:] for stack in stacks))):
        return None
    return [[stack[index, ...] for stack in stacks] for index in range(counts.pop())]
