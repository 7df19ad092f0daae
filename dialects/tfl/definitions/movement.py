"""Ops that rearrange elements in a way that is known at compile time."""

import itertools
import math

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.linalg.builders import loop_index
from qfuse.dialects.math import ops_gen as math_ops
from qfuse.dialects.picked import Masks, Picked
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions.table import ANY, Definitions, require_rank
from qfuse.dialects.tfl.definitions.weighted import activate
from qfuse.dialects.tfl.formats import Format, require
from qfuse.dialects.tfl.tensors import Tensor, at, concatenate, elementwise

defines = Definitions()


@defines(ANY, tfl.ReshapeOp)
def reshape(op: tfl.ReshapeOp, _out: Format, x: Tensor, sizes: Tensor | None = None) -> Tensor:
    if sizes and sizes.rank == 1:
        shape = sizes.integers("shape")
    else:
        # Old converters wrote [0] for a scalar.
        shape = [] if op.new_shape == (0,) else list(op.new_shape or ())
    require(len(shape) <= 64, "has a shape of too many axes")
    if shape.count(-1) == 1 and ir.at_most(1, known := -math.prod(shape)):
        shape[shape.index(-1)] = x.size // known
    return x.reshape(*shape)


@defines(ANY, tfl.SqueezeOp)
def squeeze(op: tfl.SqueezeOp, _out: Format, x: Tensor) -> Tensor:
    dropped = set(map(x.axis, op.squeeze_dims or ())) or {axis for axis, size in enumerate(x.shape) if size == 1}
    return x.reshape(*(size for axis, size in enumerate(x.shape) if axis not in dropped))


def _with_axis(x: Tensor, axis: int) -> Tensor:
    axis = x.axis(axis, extra=1)
    return x.reshape(*x.shape[:axis], 1, *x.shape[axis:])


@defines(ANY, tfl.ExpandDimsOp)
def expand_dims(_op: tfl.ExpandDimsOp, _out: Format, x: Tensor, axis: Tensor) -> Tensor:
    return _with_axis(x, *axis.integers("axis", 1))


@defines(ANY, tfl.TransposeOp)
def transpose(_op: tfl.TransposeOp, _out: Format, x: Tensor, order: Tensor) -> Tensor:
    return x.transpose(*map(x.axis, order.integers("permutation", x.rank)))


@defines(ANY, tfl.ReverseV2Op)
def reverse(_op: tfl.ReverseV2Op, _out: Format, x: Tensor, axes: Tensor) -> Tensor:
    return x.slice({axis: Picked(x.shape[axis] - 1, x.shape[axis], -1) for axis in map(x.axis, axes.integers("axes"))})


@defines(ANY, tfl.BroadcastToOp)
def broadcast_to(_op: tfl.BroadcastToOp, _out: Format, x: Tensor, shape: Tensor) -> Tensor:
    return x.broadcast(*shape.integers("shape"))


@defines(ANY, tfl.TileOp)
def tile(_op: tfl.TileOp, _out: Format, x: Tensor, multiples: Tensor) -> Tensor:
    for axis, count in enumerate(multiples.integers("multiples", x.rank)):
        if count != 1:
            outer, inner = x.shape[:axis], x.shape[axis:]
            repeated = x.reshape(math.prod(outer), 1, math.prod(inner)).broadcast(
                math.prod(outer), count, math.prod(inner)
            )
            x = repeated.reshape(*outer, count * inner[0], *inner[1:])
    return x


def _pairs(amounts: Tensor, what: str, count: int, first_axis: int = 0) -> dict[int, tuple[int, int]]:
    values = amounts.integers(what, 2 * count)
    require(all(ir.at_most(0, value) for value in values), f"cannot take negative {what}")
    return dict(enumerate(zip(values[::2], values[1::2], strict=True), first_axis))


@defines(ANY, tfl.PadOp, tfl.Padv2Op)
def pad(_op: ir.Operation, out: Format, x: Tensor, paddings: Tensor, fill: Tensor | None = None) -> Tensor:
    value = out.zero_point
    if fill:
        require(fill.constant is not None and fill.size == 1, "needs one constant to pad with")
        require(fill.format.stored == x.format.stored, f"cannot pad {x.format.kind} with {fill.format.kind}")
        value = x.format.hold(np.asarray(fill.constant)).item()
    require(out.stored == x.format.stored, f"gives {x.format.kind} here, not {out.kind}")
    return x.pad(dict(_pairs(paddings, "paddings", x.rank)), value)


@defines(ANY, tfl.MirrorPadOp)
def mirror_pad(op: tfl.MirrorPadOp, _out: Format, x: Tensor, paddings: Tensor) -> Tensor:
    pairs, repeated = _pairs(paddings, "paddings", x.rank), int(op.mode == "SYMMETRIC")
    require(
        all(ir.at_most(ir.maximum(*pair) + 1, x.shape[axis] + repeated) for axis, pair in pairs.items()),
        "pads by more than it can mirror",
    )

    def source(near: Scalar, axis: int) -> Scalar:
        position, last = loop_index(near, axis), x.shape[axis] - 1
        if not any(pairs[axis]):
            return position
        position = position - pairs[axis][0]
        return position.maximum(-repeated - position).minimum(2 * last + repeated - position)

    shape = [size + sum(pairs[axis]) for axis, size in enumerate(x.shape)]
    return elementwise(x.format, lambda x: at(x, *(source(x, axis) for axis in pairs)), reads=[x], shape=shape)


@defines(ANY, tfl.SliceOp)
def slice_(_op: tfl.SliceOp, _out: Format, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    box = list(zip(begin.integers("begin", x.rank), size.integers("size", x.rank), x.shape, strict=True))
    require(
        all(ir.at_most(-1, count) and ir.at_most(count, whole) for _, count, whole in box),
        f"takes a slice that leaves the shape {list(x.shape)}",
    )
    require(
        all(ir.at_most(0, start) and ir.at_most(start, whole) for start, _, whole in box),
        f"starts a slice outside the shape {list(x.shape)}",
    )
    return x.slice(
        dict(enumerate(Picked(start, whole - start if count == -1 else count) for start, count, whole in box))
    )


@defines(ANY, tfl.StridedSliceOp)
def strided_slice(
    op: tfl.StridedSliceOp, _out: Format, x: Tensor, begin: Tensor, end: Tensor, strides: Tensor
) -> Tensor:
    require(begin.size <= 32, "has too many indices")
    parts = begin.integers("begin"), end.integers("end", begin.size), strides.integers("strides", begin.size)
    masks = Masks(*(getattr(op, name) for name in Masks._fields))
    # Unlike TensorFlow, LiteRT heeds the mask of an index that drops its axis.
    starts = [0 if (op.begin_mask & op.shrink_axis_mask) >> bit & 1 else start for bit, start in enumerate(parts[0])]
    found = masks.apply(x.shape, list(zip(starts, *parts[1:], strict=True)), op.offset)
    require(found, f"has indices or strides that do not fit {list(x.shape)}")
    assert found
    return x.slice(dict(enumerate(found[0]))).reshape(*found[1])


def _split(x: Tensor, axis: int, sizes: list[int]) -> list[Tensor]:
    fits = ir.agree(sum(sizes), x.shape[axis]) and all(ir.at_most(0, size) for size in sizes)
    require(fits, f"cannot split axis {axis} of {list(x.shape)} as asked")
    return [x.slice({axis: Picked.between(*ends)}) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


@defines(ANY, tfl.SplitOp, subject=1)
def split(op: tfl.SplitOp, _out: Format, axis: Tensor, x: Tensor) -> list[Tensor]:
    along, count = x.axis(*axis.integers("axis", 1)), len(op.results)
    return _split(x, along, [x.shape[along] // count] * count)


@defines(ANY, tfl.SplitVOp)
def split_v(op: tfl.SplitVOp, _out: Format, x: Tensor, sizes: Tensor, axis: Tensor) -> list[Tensor]:
    along, counts = x.axis(*axis.integers("axis", 1)), sizes.integers("sizes", len(op.results))
    if -1 in counts:
        counts[counts.index(-1)] = x.shape[along] - sum(counts) - 1
    return _split(x, along, counts)


@defines(ANY, tfl.UnpackOp)
def unpack(op: tfl.UnpackOp, _out: Format, x: Tensor) -> list[Tensor]:
    axis = x.axis(op.axis)
    return [part.reshape(*x.shape[:axis], *x.shape[axis + 1 :]) for part in _split(x, axis, [1] * len(op.results))]


def _requantized(x: Tensor, out: Format) -> Tensor:
    """Only uint8 tensors may differ from the result in their quantization. They are converted in float32."""
    require(x.format.kind == out.kind, f"cannot mix {x.format.kind} and {out.kind} tensors")
    if x.format == out:
        return x
    require(out.offset, f"needs its {out.kind} operands to be quantized as its result is")
    gain = np.float32(x.format.scale) * (1 / np.float32(out.scale))
    require(np.isfinite(gain * 255), "has scales that lie too far apart")
    bias = np.float32(-(x.format.zero_point + out.offset)) * gain
    return elementwise(
        out,
        lambda v: out.store_whole(((v.to(ir.F32) + out.offset) * float(gain) + float(bias)).apply(math_ops.RoundOp)),
        x,
    )


@defines(ANY, tfl.ConcatenationOp)
def concatenation(op: tfl.ConcatenationOp, out: Format, *parts: Tensor) -> Tensor:
    joined = concatenate([_requantized(part, out) for part in parts], parts[0].axis(op.axis))
    return activate(joined, op.fused_activation_function)


@defines(ANY, tfl.PackOp)
def pack(op: tfl.PackOp, out: Format, *parts: Tensor) -> Tensor:
    return concatenate(
        [_with_axis(_requantized(part, out), op.axis) for part in parts], parts[0].axis(op.axis, extra=1)
    )


@defines(ANY, tfl.SpaceToDepthOp, tfl.DepthToSpaceOp)
def regroup_depth(op: tfl.SpaceToDepthOp | tfl.DepthToSpaceOp, _out: Format, x: Tensor) -> Tensor:
    require_rank("input", x, 4)
    (batch, height, width, depth), block = x.shape, op.block_size
    require(block > 0, "needs a positive block size")
    if isinstance(op, tfl.SpaceToDepthOp):
        x = x.reshape(batch, height // block, block, width // block, block * depth).transpose(0, 1, 3, 2, 4)
        return x.reshape(batch, height // block, width // block, depth * block**2)
    x = x.reshape(batch, height, width, block, depth // block).transpose(0, 1, 3, 2, 4)
    return x.reshape(batch, height * block, width * block, depth // block**2)


def _blocks(x: Tensor, block: Tensor) -> list[int]:
    require(x.rank in (3, 4), f"needs an input of rank 3 or 4, not shape {list(x.shape)}")
    sizes = block.integers("block shape", x.rank - 2)
    require(min(sizes) > 0, "needs a positive block shape")
    return [*sizes, 1][:2]


@defines(ANY, tfl.SpaceToBatchNdOp)
def space_to_batch(_op: tfl.SpaceToBatchNdOp, _out: Format, x: Tensor, block: Tensor, paddings: Tensor) -> Tensor:
    down, across = _blocks(x, block)
    x = x.pad(dict(_pairs(paddings, "paddings", x.rank - 2, 1)))
    batch, depth, pixels = x.shape[0], x.shape[-1], [x.shape[1] // down, math.prod(x.shape[2:-1]) // across]
    spread = x.reshape(batch, pixels[0], down, pixels[1], across, depth).transpose(2, 4, 0, 1, 3, 5)
    return spread.reshape(down * across * batch, *pixels[: x.rank - 2], depth)


@defines(ANY, tfl.BatchToSpaceNdOp)
def batch_to_space(_op: tfl.BatchToSpaceNdOp, _out: Format, x: Tensor, block: Tensor, crops: Tensor) -> Tensor:
    down, across = _blocks(x, block)
    batch, height, width, depth = x.shape[0] // (down * across), x.shape[1], math.prod(x.shape[2:-1]), x.shape[-1]
    spread = x.reshape(down, across, batch, height, width, depth).transpose(2, 3, 0, 4, 1, 5)
    x = spread.reshape(batch, *[height * down, width * across][: x.rank - 2], depth)
    pairs = _pairs(crops, "crops", x.rank - 2, 1)
    return x.slice({axis: Picked.between(before, x.shape[axis] - after) for axis, (before, after) in pairs.items()})
