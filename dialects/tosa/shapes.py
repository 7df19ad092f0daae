"""The shape that each TOSA operator gives. Operands and attributes that do not fit together raise a located error."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from qfuse import ir
from qfuse.dialects.shaped import compatible as compatible
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.dialects.tosa.geometry import window_of
from qfuse.ir import DYNAMIC
from qfuse.ir.types import size_text

Shape = tuple[int, ...]
# Operands that parametrize an elementwise operator, and take no part in broadcasting.
PARAMETERS = frozenset({"multiplier", "shift", "input_zp", "input1_zp", "output_zp", "table"})


def output_shape(op: ir.Operation) -> Shape | None:
    """None if an operand has no rank, or if a shape operand is not constant."""
    for value in op.operands:
        if not isinstance(value.type, ir.TensorType) and value.known is None:
            return None
    return tuple(_rules().get(type(op), _broadcast)(op))


def is_elementwise(op: object) -> bool:
    """Whether each element of a TOSA operator's result depends only on the elements at the same place."""
    return (
        isinstance(op, ir.Operation)
        and op.name.startswith("tosa.")
        and type(op) not in (*_rules(), tosa.ApplyScaleOp, ir.Operation)
        and bool(op.operands and op.results)
        and all(isinstance(value.type, ir.TensorType) for value in (*op.operands, *op.results))
    )


def data_operands(op: ir.Operation) -> list[ir.Value]:
    """Of an elementwise operator. They come before its parameters."""
    return [value for name, value in zip(op.DEFINITION.operands, op.operands, strict=True) if name not in PARAMETERS]


def spell(shape: Iterable[int]) -> str:
    return f"[{', '.join(map(size_text, shape))}]"


def check_axis(op: Any, rank: int) -> int:
    if not 0 <= op.axis < rank:
        raise op.error(f"has axis {op.axis}, outside an input of rank {rank}")
    return int(op.axis)


def _common(op: ir.Operation, what: str, *sizes: int) -> int:
    known = sorted(set(sizes) - {DYNAMIC}, key=lambda size: (ir.typical(size), str(size)))
    if others := [size for size in known[1:] if not ir.agree(known[0], size)]:
        raise op.error(f"operands disagree on {what}: {known[0]} and {others[0]}")
    return ir.simplest(*known) if known else DYNAMIC


def _rank(op: ir.Operation, values: Sequence[ir.Value]) -> int:
    return _common(op, "their rank", *(len(value.shape) for value in values))


def _numbers(op: ir.Operation, name: str, count: int, least: int | None = None) -> list[int]:
    """An attribute that is a list, or a shape operand."""
    source = getattr(op, name)
    numbers: list[int] = list(source) if isinstance(source, tuple) else source.known[: shape_rank(source)].tolist()
    if len(numbers) != count:
        raise op.error(f"expects {count} values for '{name}', but got {len(numbers)}")
    if least is not None and not all(ir.at_most(least, number) for number in numbers):
        raise op.error(f"expects all values of '{name}' to be at least {least}, but got {numbers}")
    return numbers


def _broadcast(op: ir.Operation) -> Iterable[int]:
    values = data_operands(op)
    for axis in range(_rank(op, values)):
        sizes = [value.shape[axis] for value in values if value.shape[axis] != 1]
        yield _common(op, f"the size of dimension {axis}", *sizes) if sizes else 1


def _pixels(op: Any) -> Shape:
    rank = len(op.input.shape) - 2
    _numbers(op, "pad", 2 * rank, 0)
    for name in ("stride", "dilation", "kernel"):
        if name in op.DEFINITION.attrs:
            _numbers(op, name, rank, 1)
    window = window_of(op)
    if any(axis.size == DYNAMIC for axis in window):
        return (DYNAMIC,) * rank
    for index, (axis, size) in enumerate(zip(window, op.input.shape[1:-1], strict=True), 1):
        if size != DYNAMIC and not (_ends_evenly(size + axis.low + axis.high - axis.span, axis.stride) and axis.size):
            raise op.error(f"needs its last window to end at the edge of the padded input in dimension {index}")
    return tuple(axis.output_size(size) for axis, size in zip(window, op.input.shape[1:-1], strict=True))


def _ends_evenly(room: int, step: int) -> bool:
    return ir.at_most(0, room) and ir.agree(room % step, 0)


def _channels(op: Any) -> int:
    weight = op.weight.shape
    if isinstance(op, tosa.DepthwiseConv2dOp):
        sources = _common(op, "the input channels", op.input.shape[-1], weight[2])
        channels = DYNAMIC if DYNAMIC in (sources, weight[3]) else sources * weight[3]
    else:
        _common(op, "the input channels", op.input.shape[-1], weight[-1])
        channels = weight[0]
    return channels if op.bias.shape == (1,) else _common(op, "the output channels", channels, *op.bias.shape)


def _convolution(op: Any) -> Shape:
    return (op.input.shape[0], *_pixels(op), _channels(op))


def _pool(op: Any) -> Shape:
    pixels = _pixels(op)
    if not all(ir.at_most(amount + 1, op.kernel[side // 2]) for side, amount in enumerate(op.pad)):
        raise op.error(f"expects each pad to be less than the kernel {list(op.kernel)}, but got {list(op.pad)}")
    return (op.input.shape[0], *pixels, op.input.shape[3])


def _transpose_convolution(op: tosa.TransposeConv2dOp) -> Iterable[int]:
    pad, stride = _numbers(op, "out_pad", 4), _numbers(op, "stride", 2, 1)
    yield op.input.shape[0]
    for axis, (size, kernel) in enumerate(zip(op.input.shape[1:3], op.weight.shape[1:3], strict=True)):
        before, after = pad[2 * axis : 2 * axis + 2]
        extent = DYNAMIC if DYNAMIC in (size, kernel) else (size - 1) * stride[axis] + before + after + kernel
        if extent != DYNAMIC and (
            min(before, after) <= -kernel or not all(ir.at_most(1, n) for n in (extent, size, kernel))
        ):
            raise op.error(f"'out_pad' cuts off a whole window in dimension {axis + 1}")
        yield extent
    yield _channels(op)


def _matmul(op: tosa.MatmulOp) -> Shape:
    a, b = op.a.shape, op.b.shape
    _common(op, "the inner size", a[2], b[1])
    return _common(op, "the batch size", a[0], b[0]), a[1], b[2]


def _resize(op: tosa.ResizeOp) -> Iterable[int]:
    scale, offset, border = _numbers(op, "scale", 4, 1), _numbers(op, "offset", 2), _numbers(op, "border", 2)
    yield op.input.shape[0]
    for axis, size in enumerate(op.input.shape[1:3]):
        unit, step = scale[2 * axis : 2 * axis + 2]
        room = (size - 1) * unit - offset[axis] + border[axis]
        if max(unit, step, abs(offset[axis]), abs(border[axis])) >= 2**31:
            raise op.error("expects 'scale', 'offset' and 'border' to fit 32 bits")
        if size != DYNAMIC and not (_ends_evenly(room, step) and size):
            raise op.error(f"needs its last sample to lie on the border in dimension {axis + 1}")
        yield DYNAMIC if size == DYNAMIC else room // step + 1
    yield op.input.shape[3]


def _reduction(op: Any) -> Shape:
    shape = op.input.shape
    axis = check_axis(op, len(shape))
    return (*shape[:axis], *[1] * (not isinstance(op, tosa.ArgmaxOp)), *shape[axis + 1 :])


def _argmax(op: tosa.ArgmaxOp) -> Shape:
    shape = _reduction(op)
    if not op.input.shape[op.axis]:
        raise op.error("has no elements to choose from")
    return shape


def _concat(op: tosa.ConcatOp) -> Iterable[int]:
    if not op.operands:
        raise op.error("expects at least one input")
    joined = check_axis(op, _rank(op, op.operands))
    for axis, sizes in enumerate(zip(*(value.shape for value in op.operands), strict=True)):
        if axis == joined:
            yield DYNAMIC if DYNAMIC in sizes else sum(sizes)
        else:
            yield _common(op, f"the size of dimension {axis}", *sizes)


def _pad(op: tosa.PadOp) -> Iterable[int]:
    shape, amounts = op.input1.shape, _numbers(op, "padding", 2 * len(op.input1.shape), 0)
    if not compatible(op.pad_const.shape, [1]):
        raise op.error("expects 'pad_const' to hold one element")
    return (
        size if size == DYNAMIC else size + sum(amounts[2 * axis : 2 * axis + 2]) for axis, size in enumerate(shape)
    )


def _reshape(op: tosa.ReshapeOp) -> Iterable[int]:
    source = op.input1.shaped
    sizes = _numbers(op, "shape", shape_rank(op.shape), -1)
    given = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) > 1:
        raise op.error(f"expects at most one size of -1, but got {sizes}")
    if not source.is_static:
        return (DYNAMIC if size == -1 else size for size in sizes)
    shape = [source.size // (given or 1) if size == -1 else size for size in sizes]
    if not ir.agree(math.prod(shape), source.size):
        raise op.error(f"cannot reshape {source.size} elements into {sizes}")
    return shape


def _reverse(op: tosa.ReverseOp) -> Shape:
    check_axis(op, len(op.input1.shape))
    return op.input1.shape


def _slice(op: tosa.SliceOp) -> Iterable[int]:
    shape = op.input1.shape
    starts, sizes = _numbers(op, "start", len(shape), 0), _numbers(op, "size", len(shape), -1)
    for axis, (extent, start, size) in enumerate(zip(shape, starts, sizes, strict=True)):
        if extent != DYNAMIC and not ir.at_most(start + (0 if size == -1 else size), extent):
            raise op.error(f"runs out of bounds in dimension {axis}, of size {extent}")
        yield size if size != -1 else DYNAMIC if extent == DYNAMIC else extent - start


def _tile(op: tosa.TileOp) -> Iterable[int]:
    counts = _numbers(op, "multiples", len(op.input1.shape), 0)
    return (size if size == DYNAMIC else size * count for size, count in zip(op.input1.shape, counts, strict=True))


def _transpose(op: tosa.TransposeOp) -> Iterable[int]:
    if sorted(op.perms) != list(range(len(op.input1.shape))):
        raise op.error(f"expects a permutation of {len(op.input1.shape)} axes, but got {list(op.perms)}")
    return (op.input1.shape[axis] for axis in op.perms)


def _gather(op: tosa.GatherOp) -> Shape:
    values, indices = op.values.shape, op.indices.shape
    return _common(op, "the batch size", values[0], indices[0]), indices[1], values[2]


def _scatter(op: tosa.ScatterOp) -> Shape:
    values, indices, updates = (value.shape for value in op.operands)
    _common(op, "the number of indices", indices[1], updates[1])
    batch = _common(op, "the batch size", values[0], indices[0], updates[0])
    return batch, values[1], _common(op, "the channels", values[2], updates[2])


def shape_rank(value: ir.Value) -> int:
    """The number in a `!tosa.shape<4>`, or -1 if there is none."""
    digits = str(value.type).removeprefix("!tosa.shape<").removesuffix(">").strip()
    return int(digits) if digits.isdecimal() and len(digits) < 9 else -1


@functools.cache
def _rules() -> dict[type[ir.Operation], Callable[[Any], Iterable[int]]]:
    """Operators that are not listed are elementwise. The generated module imports this one, so the table waits."""
    reductions = tosa.ReduceAllOp, tosa.ReduceAnyOp, tosa.ReduceMaxOp, tosa.ReduceMinOp, tosa.ReduceSumOp
    return {
        **dict.fromkeys((tosa.Conv2dOp, tosa.Conv3dOp, tosa.DepthwiseConv2dOp), _convolution),
        **dict.fromkeys((tosa.MaxPool2dOp, tosa.AvgPool2dOp), _pool),
        **dict.fromkeys((*reductions, tosa.ReduceProductOp), _reduction),
        tosa.TransposeConv2dOp: _transpose_convolution,
        tosa.MatmulOp: _matmul,
        tosa.ResizeOp: _resize,
        tosa.ArgmaxOp: _argmax,
        tosa.ConcatOp: _concat,
        tosa.PadOp: _pad,
        tosa.ReshapeOp: _reshape,
        tosa.ReverseOp: _reverse,
        tosa.SliceOp: _slice,
        tosa.TileOp: _tile,
        tosa.TransposeOp: _transpose,
        tosa.GatherOp: _gather,
        tosa.ScatterOp: _scatter,
    }
