"""ONNX's operators that move elements, or that give shapes."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays import movement
from qfuse.dialects.arrays.length import Length
from qfuse.dialects.arrays.tensor import Tensor, broadcast_shapes, check_shape
from qfuse.frontends.traced import Operators

# Older operator sets have as attributes what newer ones have as inputs.
Integers = Tensor | list[int]
_PAD_MODES: dict[str, movement.PadMode] = {"reflect": "reflect", "edge": "edge", "wrap": "wrap"}

OPERATORS = Operators(
    Shape=lambda x, start=0, end=None: x.sizes(x.shape[start:end]),
    Size=lambda x: x.sizes(x.size),
    Transpose=lambda x, perm=None: x.transpose(range(x.rank)[::-1] if perm is None else perm),
    Concat=lambda *inputs, axis: movement.concatenate(inputs, axis),
    Squeeze=lambda x, axes=None: movement.squeeze(x, None if axes is None else x.integers(axes, "axes")),
    Unsqueeze=lambda x, axes: movement.unsqueeze(x, x.integers(axes, "axes")),
    Expand=lambda x, shape: x.broadcast_to(broadcast_shapes(x.shape, x.integers(shape, "shape"))),
    Tile=lambda x, repeats: movement.tile(x, x.integers(repeats, "repeats")),
    Gather=lambda x, indices, axis=0: movement.take(x, indices, axis),
)


@OPERATORS.of("Reshape")
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = x.integers(shape, "shape")
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(sizes)])


@OPERATORS.of("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    cut = axis if axis == x.rank else x.axis(axis)
    return x.reshape([math.prod(x.shape[:cut]), math.prod(x.shape[cut:])])


@OPERATORS.of("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    return (value or shape.like(0, ir.F32)).reshape([]).broadcast_to(shape.integers(shape, "shape"))


@OPERATORS.of("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    return movement.steps(start, limit, delta)


@OPERATORS.of("Slice")
def slice_(
    x: Tensor, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Tensor | None = None
) -> Tensor:
    first, last = x.integers(starts, "starts"), x.integers(ends, "ends")
    slices = [slice(None)] * x.rank
    chosen, strides = x.integers(axes or range(len(first)), "axes"), x.integers(steps or [1] * len(first), "steps")
    for axis, start, end, step in zip(map(x.axis, chosen), first, last, strides, strict=True):
        if isinstance(end, Length):
            # A table that is cut to the length, such as one of positions, is the model's own limit.
            end.keep_within(x.shape[axis])
        # Unlike Python's, a backward slice that starts before the first element starts at it.
        slices[axis] = slice(max(start, -x.shape[axis]) if step < 0 else start, end, step)
    return movement.cut(x, slices)


@OPERATORS.of("Split")
def split(
    x: Tensor, split: Integers | None = None, *, axis: int = 0, num_outputs: int = 0, output_count: int
) -> Sequence[Tensor]:
    size = x.shape[x.axis(axis)]
    part = -(-size // output_count)
    even = [*[part] * (output_count - 1), size - part * (output_count - 1)]
    return movement.split(x, x.integers(split or even, "split"), axis)


@OPERATORS.of("Pad")
def pad(
    x: Tensor,
    pads: Integers,
    value: Tensor | float | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    amounts, chosen = x.integers(pads, "pads"), x.integers(axes or range(x.rank), "axes")
    pairs = [(0, 0)] * x.rank
    for axis, before, after in zip(chosen, amounts[: len(chosen)], amounts[len(chosen) :], strict=True):
        pairs[x.axis(axis)] = before, after
    if mode == "constant":
        return movement.pad(x, pairs, 0 if value is None else value)
    cropped = movement.pad(x, [(min(before, 0), min(after, 0)) for before, after in pairs], 0)
    return movement.pad_from_inside(
        cropped, [(max(before, 0), max(after, 0)) for before, after in pairs], _PAD_MODES[mode]
    )


@OPERATORS.of("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, _, height, width = x.shape
    channels, order = {
        "DCR": ((blocksize, blocksize, -1), (0, 3, 4, 1, 5, 2)),
        "CRD": ((-1, blocksize, blocksize), (0, 1, 4, 2, 5, 3)),
    }[mode]
    blocks = x.reshape([batch, *channels, height, width]).transpose(order)
    return blocks.reshape([batch, -1, height * blocksize, width * blocksize])


@OPERATORS.of("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int) -> Tensor:
    batch, channels, height, width = x.shape
    blocks = x.reshape([batch, channels, height // blocksize, blocksize, width // blocksize, blocksize])
    return blocks.transpose((0, 3, 5, 1, 2, 4)).reshape([batch, -1, height // blocksize, width // blocksize])


@OPERATORS.of("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    rows, columns = (movement.iota(x, x.shape[-2:], axis, ir.I64) for axis in (0, 1))
    return (columns - rows).compare("GE" if upper else "LE", k or 0).select(x, 0)


@OPERATORS.of("Resize")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    axes: list[int] | None = None,
    opset: int,
) -> Tensor:
    """`roi` bears only on modes that are refused."""
    if opset < 11 or mode not in ("nearest", "linear") or coordinate_transformation_mode not in _SOURCES:
        raise x.error(f"unsupported mode: {mode}, {coordinate_transformation_mode}, in operator set {opset}")
    by_size = sizes is not None and sizes.size > 0
    given = sizes if by_size else scales
    if given is None:
        raise x.error("it needs scales or sizes")
    for axis, amount in zip(map(x.axis, axes or range(x.rank)), given.known("scales").tolist(), strict=True):
        old = x.shape[axis]
        new, scale = (amount, amount / old) if by_size else (int(old * amount), amount)
        if scale == 1:
            continue
        check_shape((*x.shape[:axis], new, *x.shape[axis + 1 :]), x.builder.location)
        sources = _SOURCES[coordinate_transformation_mode](np.arange(new), scale, old).clip(0, old - 1)
        if mode == "linear":
            x = movement.interpolate(x, sources, axis)
        else:
            x = movement.take(x, x.like(_NEAREST[nearest_mode](sources), ir.I32), axis)
    return x


# Where each output position lies in an input of `old` elements.
_SOURCES: dict[str, Callable[[ir.Array, float, int], ir.Array]] = {
    "asymmetric": lambda at, scale, old: at / scale,
    "half_pixel": lambda at, scale, old: (at + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda at, scale, old: ((at + 0.5) / scale - 0.5) * (len(at) > 1),
    "align_corners": lambda at, scale, old: at * (old - 1) / max(len(at) - 1, 1),
}
_NEAREST: dict[str, Callable[[ir.Array], ir.Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
}
