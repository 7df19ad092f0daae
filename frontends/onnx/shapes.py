"""ONNX's operators that move elements, or that give shapes."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

from qfuse import ir
from qfuse.dialects.arrays import movement
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.shaped import broadcast_shapes
from qfuse.frontends.traced import Operators

# Older operator sets have as attributes what newer ones have as inputs.
Integers = Tensor | list[int]

OPERATORS = Operators(
    Size=lambda x: x.sizes(x.size),
    Tile=lambda x, repeats: movement.tile(x, x.integers(repeats, "repeats")),
    Gather=lambda x, indices, *, axis=0: movement.take(x, indices, axis),
)


@OPERATORS.of("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    sizes = x.integers(shape, "shape")
    return x.broadcast_to(broadcast_shapes(x.shape, sizes) or sizes)


@OPERATORS.of("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return x.sizes(x.shape[start:end])


@OPERATORS.of("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] = ()) -> Tensor:
    return x.transpose(perm or range(x.rank)[::-1])


@OPERATORS.of("Concat")
def concatenate(*inputs: Tensor, axis: int) -> Tensor:
    return movement.concatenate(inputs, axis)


@OPERATORS.of("Squeeze")
def squeeze(x: Tensor, axes: Integers | None = None) -> Tensor:
    """An empty attribute is as none at all. An empty input drops no axis."""
    return movement.squeeze(x, x.integers(axes, "axes") if axes else None)


@OPERATORS.of("Unsqueeze")
def unsqueeze(x: Tensor, axes: Integers) -> Tensor:
    return movement.unsqueeze(x, x.integers(axes, "axes"))


@OPERATORS.of("Reshape")
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = x.integers(shape, "shape")
    return x.reshape([size if size or allowzero else x.shape[x.axis(axis)] for axis, size in enumerate(sizes)])


@OPERATORS.of("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    cut = axis if axis == x.rank else x.axis(axis)
    return x.reshape([math.prod(x.shape[:cut]), math.prod(x.shape[cut:])])


@OPERATORS.of("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    return (value or shape.like(0, ir.F32)).reshape([]).broadcast_to(shape.integers(shape, "shape"))


@OPERATORS.of("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    """`stash_type` bears only on 16-bit floats, which are always computed in float32."""
    return movement.steps(start, limit, delta)


def distinct_axes(x: Tensor, axes: Iterable[int]) -> list[int]:
    chosen = list(map(x.axis, axes))
    if len(set(chosen)) < len(chosen):
        raise x.error(f"it names an axis twice in {chosen}")
    return chosen


@OPERATORS.of("Slice")
def slice_(
    x: Tensor, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Tensor | None = None
) -> Tensor:
    first, last = x.integers(starts, "starts"), x.integers(ends, "ends")
    slices = [slice(None)] * x.rank
    chosen, strides = x.integers(axes or range(len(first)), "axes"), x.integers(steps or [1] * len(first), "steps")
    for each in (last, chosen, strides):
        x.counted(each, len(first), "ends, axes and steps")
    for axis, start, end, step in zip(distinct_axes(x, chosen), first, last, strides, strict=True):
        # Unlike Python's, a backward slice that starts before the first element starts at it.
        slices[axis] = slice(ir.maximum(start, -x.shape[axis]) if step < 0 and start < 0 else start, end, step)
    return movement.cut(x, slices)


@OPERATORS.of("Split")
def split(
    x: Tensor, split: Integers | None = None, *, axis: int = 0, num_outputs: int = 0, output_count: int
) -> Sequence[Tensor]:
    if num_outputs not in (0, output_count):
        raise x.error(f"its num_outputs is {num_outputs}, but it has {output_count} outputs")
    size = x.shape[x.axis(axis)]
    part = -(-size // output_count)
    even = [*[part] * (output_count - 1), size - part * (output_count - 1)]
    return movement.split(x, x.counted(x.integers(split or [], "split") or even, output_count, "sizes"), axis)


@OPERATORS.of("Pad")
def pad(
    x: Tensor,
    pads: Integers,
    value: Tensor | float | None = None,
    axes: Tensor | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    amounts, chosen = x.integers(pads, "pads"), distinct_axes(x, x.integers(axes or range(x.rank), "axes"))
    x.counted(amounts, 2 * len(chosen), "pads")
    pairs = [(0, 0)] * x.rank
    for axis, before, after in zip(chosen, amounts[: len(chosen)], amounts[len(chosen) :], strict=True):
        pairs[axis] = before, after
    if mode == "constant":
        return movement.pad(x, pairs, 0 if value is None else value)
    cropped = movement.pad(x, [(min(before, 0), min(after, 0)) for before, after in pairs], 0)
    return movement.pad_from_inside(cropped, [(max(before, 0), max(after, 0)) for before, after in pairs], mode)


def _in_blocks(x: Tensor, blocksize: int) -> tuple[int, ...]:
    if blocksize < 1:
        raise x.error(f"a block cannot have the size {blocksize}")
    return x.of_rank(4, 4).shape


@OPERATORS.of("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    batch, total, height, width = _in_blocks(x, blocksize)
    depth = total // blocksize**2
    channels, order = {
        "DCR": ((blocksize, blocksize, depth), (0, 3, 4, 1, 5, 2)),
        "CRD": ((depth, blocksize, blocksize), (0, 1, 4, 2, 5, 3)),
    }[mode]
    blocks = x.reshape([batch, *channels, height, width]).transpose(order)
    return blocks.reshape([batch, depth, height * blocksize, width * blocksize])


@OPERATORS.of("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    batch, channels, height, width = _in_blocks(x, blocksize)
    blocks = x.reshape([batch, channels, height // blocksize, blocksize, width // blocksize, blocksize])
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(order).reshape([batch, channels * blocksize**2, height // blocksize, width // blocksize])


@OPERATORS.of("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    rows, columns = (movement.iota(x, x.of_rank(2).shape[-2:], axis, ir.I64) for axis in (0, 1))
    return (columns - rows).compare("GE" if upper else "LE", k.reshape([]) if k else 0).select(x, 0)
