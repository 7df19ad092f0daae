"""Builds the ops that move elements, whatever their dialect."""

from collections.abc import Collection, Sequence

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.linalg.builders import Indexed, generate
from qfuse.dialects.tensor.builders import size_of


def copy(builder: ir.Builder, source: Indexed, sizes: Sequence[mixed.Size]) -> ir.Value:
    return generate(builder, sizes, source[0].shaped.element, lambda element, _: element, source)


def rearrange(builder: ir.Builder, source: ir.Value, sizes: Sequence[mixed.Size], axes: Sequence[int]) -> ir.Value:
    """A transpose or a broadcast. `axes` says where those of `source` go."""
    loops, placed = ir.dims(len(sizes)), zip(source.shape, axes, strict=True)
    return copy(builder, (source, [0 if size == 1 != sizes[axis] else loops[axis] for size, axis in placed]), sizes)


def reverse(builder: ir.Builder, source: ir.Value, axes: Collection[int]) -> ir.Value:
    loops = list(enumerate(ir.dims(len(source.shape))))
    indices = [loop * -1 + (source.shape[axis] - 1) if axis in axes else loop for axis, loop in loops]
    return copy(builder, (source, indices), [size_of(builder, source, axis) for axis, _ in loops])
