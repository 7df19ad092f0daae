"""Ops that rearrange elements in a way that is known at compile time."""

from collections.abc import Callable

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays import blocks, movement
from qfuse.dialects.linalg.builders import at, loop_index
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.picked import Masks
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions.table import ANY, Definitions, require_rank
from qfuse.dialects.tfl.definitions.weighted import activate
from qfuse.dialects.tfl.formats import Format, require
from qfuse.dialects.tfl.tensors import Held, elementwise

defines = Definitions()

_PLAIN: dict[type[ir.Operation], Callable[..., Held | list[Held]]] = {
    tfl.SqueezeOp: lambda op, _, x: movement.squeeze(x, op.squeeze_dims or None),
    tfl.ExpandDimsOp: lambda op, _, x, axis: movement.unsqueeze(x, axis.listed("axis", 1)),
    tfl.TransposeOp: lambda op, _, x, order: x.transpose(list(map(x.axis, order.listed("permutation", x.rank)))),
    tfl.ReverseV2Op: lambda op, _, x, axes: movement.reverse(x, sorted(set(map(x.axis, axes.listed("axes"))))),
    tfl.BroadcastToOp: lambda op, _, x, shape: x.broadcast_to(shape.listed("shape")),
    tfl.TileOp: lambda op, _, x, multiples: movement.tile(x, multiples.listed("multiples", x.rank)),
    tfl.SliceOp: lambda op, _, x, begin, size: movement.box(x, begin.listed("begin"), size.listed("size")),
    tfl.UnpackOp: lambda op, _, x: movement.unstack(x, len(op.results), op.axis),
    tfl.PackOp: lambda op, out, *parts: movement.stack([_requantized(part, out) for part in parts], op.axis),
}
for _op, _function in _PLAIN.items():
    defines(ANY, _op)(_function)


@defines(ANY, tfl.ReshapeOp)
def reshape(op: tfl.ReshapeOp, _out: Format, x: Held, sizes: Held | None = None) -> Held:
    # Old converters wrote [0] for a scalar.
    shape = sizes.listed("shape") if sizes and sizes.rank == 1 else [] if op.new_shape == (0,) else op.new_shape or ()
    require(len(shape) <= 64, "has a shape of too many axes")
    return x.reshape(shape)


def _pairs(amounts: Held, what: str, count: int) -> list[tuple[int, int]]:
    values = amounts.listed(what, 2 * count)
    require(all(ir.at_most(0, value) for value in values), f"cannot take negative {what}")
    return list(zip(values[::2], values[1::2], strict=True))


@defines(ANY, tfl.PadOp, tfl.Padv2Op)
def pad(_op: ir.Operation, out: Format, x: Held, paddings: Held, fill: Held | None = None) -> Held:
    value = out.zero_point
    if fill:
        require(fill.literal is not None and fill.size == 1, "needs one constant to pad with")
        require(fill.format.stored == x.format.stored, f"cannot pad {x.format.kind} with {fill.format.kind}")
        value = x.format.hold(np.asarray(fill.literal)).item()
    require(out.stored == x.format.stored, f"gives {x.format.kind} here, not {out.kind}")
    return movement.pad(x, _pairs(paddings, "paddings", x.rank), value)


@defines(ANY, tfl.MirrorPadOp)
def mirror_pad(op: tfl.MirrorPadOp, _out: Format, x: Held, paddings: Held) -> Held:
    pairs, repeated = _pairs(paddings, "paddings", x.rank), int(op.mode == "SYMMETRIC")
    axes = list(zip(x.shape, pairs, strict=True))
    fits = all(ir.at_most(ir.maximum(*pair) + 1, size + repeated) for size, pair in axes)
    require(fits, "pads by more than it can mirror")

    def source(near: Scalar, axis: int) -> Scalar:
        position, last = loop_index(near, axis), x.shape[axis] - 1
        if not any(pairs[axis]):
            return position
        position = position - pairs[axis][0]
        return position.maximum(-repeated - position).minimum(2 * last + repeated - position)

    shape = [size + sum(pair) for size, pair in axes]
    return elementwise(x.format, lambda v: at(v, *(source(v, axis) for axis in range(x.rank))), reads=[x], shape=shape)


@defines(ANY, tfl.StridedSliceOp)
def strided_slice(op: tfl.StridedSliceOp, _out: Format, x: Held, begin: Held, end: Held, strides: Held) -> Held:
    require(begin.size <= 32, "has too many indices")
    parts = begin.listed("begin"), end.listed("end", begin.size), strides.listed("strides", begin.size)
    masks = Masks(*(getattr(op, name) for name in Masks._fields))
    # Unlike TensorFlow, LiteRT heeds the mask of an index that drops its axis.
    starts = [0 if (op.begin_mask & op.shrink_axis_mask) >> bit & 1 else start for bit, start in enumerate(parts[0])]
    return movement.index(x, masks, list(zip(starts, *parts[1:], strict=True)), op.offset)


@defines(ANY, tfl.SplitOp, subject=1)
def split(op: tfl.SplitOp, _out: Format, axis: Held, x: Held) -> list[Held]:
    return movement.split_evenly(x, len(op.results), *axis.listed("axis", 1))


@defines(ANY, tfl.SplitVOp)
def split_v(op: tfl.SplitVOp, _out: Format, x: Held, sizes: Held, axis: Held) -> list[Held]:
    return movement.split_with_rest(x, sizes.listed("sizes", len(op.results)), *axis.listed("axis", 1))


def _requantized(x: Held, out: Format) -> Held:
    """Only uint8 tensors may differ from the result in their quantization. They are converted in float32."""
    require(x.format.kind == out.kind, f"cannot mix {x.format.kind} and {out.kind} tensors")
    if x.format == out:
        return x
    require(out.offset, f"needs its {out.kind} operands to be quantized as its result is")
    gain = np.float32(x.format.scale) * (1 / np.float32(out.scale))
    require(np.isfinite(gain * 255), "has scales that lie too far apart")
    bias = np.float32(-(x.format.zero_point + out.offset)) * gain
    return elementwise(
        out, lambda v: out.store_whole(((v.to(ir.F32) + out.offset) * float(gain) + float(bias)).apply(math.RoundOp)), x
    )


@defines(ANY, tfl.ConcatenationOp)
def concatenation(op: tfl.ConcatenationOp, out: Format, *parts: Held) -> Held:
    joined = movement.concatenate([_requantized(part, out) for part in parts], op.axis)
    return activate(joined, op.fused_activation_function)


@defines(ANY, tfl.SpaceToDepthOp, tfl.DepthToSpaceOp)
def regroup_depth(op: tfl.SpaceToDepthOp | tfl.DepthToSpaceOp, _out: Format, x: Held) -> Held:
    require_rank("input", x, 4)
    regroup = blocks.space_to_depth if isinstance(op, tfl.SpaceToDepthOp) else blocks.depth_to_space
    return regroup(x, [op.block_size] * 2)


@defines(ANY, tfl.SpaceToBatchNdOp, tfl.BatchToSpaceNdOp)
def regroup_batch(op: ir.Operation, _out: Format, x: Held, block: Held, margins: Held) -> Held:
    sizes = block.listed("block shape", x.of_rank(3, 4).rank - 2)
    if isinstance(op, tfl.BatchToSpaceNdOp):
        return blocks.batch_to_space(x, sizes, _pairs(margins, "crops", len(sizes)))
    return blocks.space_to_batch(x, sizes, _pairs(margins, "paddings", len(sizes)), x.format.zero_point)
