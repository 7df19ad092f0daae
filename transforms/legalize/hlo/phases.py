"""Rewrites a transposed convolution so that it multiplies none of the zeros between its input's pixels.

With a stride of 2 and the taps p q r, even and odd outputs each meet the real pixels with every other tap:

    input, with zeros    a 0 b 0 c
    even outputs         p q r          a * p + b * r
    odd outputs            p q r        b * q

Each such phase is a plain convolution. Their results lie side by side as channels, go through the elementwise ops that
follow, and only then are interleaved as pixels.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays import movement
from qfuse.dialects.arrays.geometry import WindowAxis
from qfuse.dialects.arrays.phases import Phases, spread
from qfuse.dialects.arrays.products import convolution_op
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import ConvDimensions, window_of
from qfuse.dialects.hlo.shapes import is_elementwise
from qfuse.dialects.hlo.trace import repeated, repeated_constant
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.ir import limits
from qfuse.transforms.legalize.hlo.layouts import is_unusual

# With this many channels a phase fills vectors on its own.
_MANY_CHANNELS = 16
_MOST_PHASES = 64


def _phases(axis: WindowAxis, inputs: int, outputs: int) -> Phases:
    return Phases.of(WindowAxis(axis.size, axis.base_dilation, axis.size - 1 - axis.low), inputs, outputs)


def _taps(axis: Phases, phase: int, padded: bool) -> tuple[slice, WindowAxis]:
    """Which of the padded taps a phase takes. Unless `padded`, it leaves out a first one that is a zero."""
    first = axis.stride - 1 - phase
    short = not padded and first < axis.zeros
    window = axis.window._replace(size=axis.window.size - short, low=axis.window.low - short)
    return slice(first + short * axis.stride, None, axis.stride), window


def split_transposed_convolutions(function: ir.Operation) -> None:
    for op in list(function.walk()):
        if isinstance(op, mhlo.ConvolutionOp) and _has_phases(op):
            followers = _followers(op.result)
            last = followers[-1] if followers else op
            last.results[0].replace_uses(_by_phases(ir.Builder.before(op), op, followers).value)
    ir.erase_dead_ops(function)


def _has_phases(op: mhlo.ConvolutionOp) -> bool:
    window = window_of(op)
    is_plain = all(axis.stride == axis.dilation == 1 and axis.size >= axis.base_dilation for axis in window)
    is_plain = is_plain and op.feature_group_count == op.batch_group_count == 1 and not is_unusual(op)
    is_known = op.rhs.constant is not None and ir.is_fixed(*(axis.low for axis in window))
    phases = math.prod(axis.base_dilation for axis in window) * (2 * len(window) + 2 <= limits.RANK)
    return is_plain and is_known and 1 < phases <= _MOST_PHASES and 0 not in op.lhs.shape + op.result.shape


def _followers(value: ir.Value) -> list[ir.Operation]:
    """The chain of ops that take each element on its own, with constants that vary by channel at most."""
    found: list[ir.Operation] = []
    while len(value.users) == 1 and (is_elementwise(op := value.users[0]) or isinstance(op, tosa.RescaleOp)):
        constants = [repeated_constant(each) for each in op.operands if each is not value]
        if op.results[0].shape != value.shape or any(
            each is None or math.prod(each.shape[:-1]) > 1 for each in constants
        ):
            break
        found.append(op)
        value = op.results[0]
    return found


def _by_phases(builder: ir.Builder, op: mhlo.ConvolutionOp, followers: Sequence[ir.Operation]) -> Tensor:
    x, (batch, *image, channels) = Tensor(builder, op.lhs), op.result.shape
    axes = list(map(_phases, window_of(op), x.shape[1:], image))
    weights = np.pad(np.asarray(op.rhs.constant), [*((axis.zeros, 0) for axis in axes), (0, 0), (0, 0)])
    pixels = [axis.window.output_size(size) for axis, size in zip(axes, x.shape[1:], strict=False)]
    phases = list(itertools.product(*(range(axis.stride) for axis in axes)))
    # A weight of 0 would turn an infinite input into NaN.
    together = not any(axis.zeros for axis in axes) or not (x.is_float or channels >= _MANY_CHANNELS)

    def convolved(group: Sequence[tuple[int, ...]]) -> Tensor:
        taps = [list(zip(*map(_taps, axes, phase, itertools.repeat(together)), strict=True)) for phase in group]
        stacked = x.like(np.concatenate([weights[slices] for slices, _ in taps], -1))
        type, layout = x.typed([batch, *pixels, len(group) * channels]), ConvDimensions.channels_last(x.rank)
        y, old = x.emit(convolution_op(x.value, stacked.value, type, taps[0][1], layout, 1)), op.result
        for each in followers:
            operands = [y.value if value is old else _tiled(y, each, value, len(group)) for value in each.operands]
            old = each.results[0]
            y = y.emit(each.create(operands, [y.typed(y.shape, old.shaped.element)], each.attributes))
        return y

    return spread(convolved(phases) if together else movement.concatenate([convolved([p]) for p in phases], -1), axes)


def _tiled(y: Tensor, op: ir.Operation, constant: ir.Value, count: int) -> ir.Value:
    array, element = np.asarray(repeated_constant(constant)).ravel(), constant.shaped.element
    if isinstance(op, tosa.RescaleOp):
        is_by_channel = op.per_channel and constant in (op.multiplier, op.shift)
        whole = np.tile(np.broadcast_to(array, constant.shape), count if is_by_channel else 1)
        return Tensor.of(y.builder, whole, element).value
    row = np.tile(array, count) if array.size > 1 else array.reshape(())
    return repeated(y.builder, row, y.shape if constant.shape else (), element).value
