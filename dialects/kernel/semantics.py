"""What the kernel ops mean."""

from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.arith import extremes
from qfuse.dialects.arith.semantics import constant
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.linalg import semantics as linalg
from qfuse.dialects.linalg.checks import verify_accesses
from qfuse.dialects.linalg.loop_nest import LoopNest
from qfuse.dialects.linalg.structure import loop_sources
from qfuse.dialects.semantics import Frame, Semantics

SEMANTICS = Semantics()
SEMANTICS.of(kernel.ConstantOp)(constant)
SEMANTICS.with_frame(kernel.IndexOp)(linalg.index)

# The bits of a float64's significand that a float32 lacks.
_EXTRA_BITS = 2**29 - 1


@SEMANTICS.with_frame(kernel.FusedOp)
def fused(frame: Frame, op: kernel.FusedOp, *operands: ir.Array) -> list[ir.Array]:
    maps, count, shapes = op.indexing_maps, len(op.inputs), [array.shape for array in operands]
    sizes = {loop: shapes[operand][axis] for loop, (operand, axis) in loop_sources(maps, shapes).items()}
    bounds = [sizes[loop] if bound == ir.DYNAMIC else bound for loop, bound in enumerate(op.bounds)]
    verify_accesses(op, maps, shapes, bounds, exact=False)
    output = operands[-1].copy() if op.results else operands[-1]
    if all(bounds[: op.parallel_loops]):
        nest = LoopNest(frame, bounds, range(op.parallel_loops, len(bounds)), maps)
        elements = [nest.read(array, map) for array, map in zip(operands[:-1], maps, strict=False)]
        reduced = elements[:count][-1:]
        if count and all(bounds):
            reduced = nest.reduce(op.reduction.block, elements[: count - 1], reduced)
        nest.write(output, maps[-1], *nest.map(op.epilogue.block, [*reduced, *elements[count:]]))
    return [output] if op.results else []


@SEMANTICS.of(kernel.NoteExtremesOp)
def note_extremes(_: ir.Operation, values: ir.Array, least: ir.Array, greatest: ir.Array) -> list[ir.Array]:
    for extreme, buffer in ((extremes.minimum, least), (extremes.maximum, greatest)):
        buffer[...] = extreme(extreme.reduce(values, tuple(range(values.ndim))), buffer)
    return []


@SEMANTICS.with_frame(kernel.ShareOp)
def share(frame: Frame, op: kernel.ShareOp, index: ir.Array) -> list[ir.Array]:
    """The first part takes everything."""
    return frame.run(op.body.block, []) if index == 0 else []


def round_down_to_float32(exact: ir.Array, below: ir.Array | bool = False) -> ir.Array:
    """The greatest float32, as a float64, not above `exact`; where `below`, not above a number a hair less than it.

    Magnitudes are taken to lie in float32's normal range, or to be zero.
    """
    bits = exact.view(np.int64)
    negative = bits >> 63
    rounded: ir.Array = ((bits - (below ^ negative) + negative + (negative & _EXTRA_BITS)) & ~_EXTRA_BITS).view(
        np.float64
    )
    return rounded


def _fma_down(x: ir.Array, factor: ir.Array, addend: ir.Array) -> ir.Array:
    # A product of float32s is exact in float64, and Knuth's two-sum recovers what the addition rounds off.
    product = x * factor
    total = np.asarray(product + addend)
    addend_part = total - product
    error = (product - (total - addend_part)) + (addend - addend_part)
    return round_down_to_float32(total, error < 0)


def _floor(number: ir.Array) -> Any:
    result = np.floor(number)
    return np.where(np.abs(result) < 2**31, result, -(2**31))


def float_scale(value: ir.Array, high: ir.Array, low: ir.Array, offset: ir.Array) -> Any:
    x = round_down_to_float32(value.astype(np.float64))
    return _floor(_fma_down(x, high, _fma_down(x, low, offset)))


def bits_scale(value: ir.Array, slope: ir.Array, offset: ir.Array) -> Any:
    return _floor(_fma_down(value.view(np.float32).astype(np.float64), slope, offset))


SEMANTICS.plain({kernel.FloatScaleOp: float_scale, kernel.BitsScaleOp: bits_scale, kernel.WorkerOp: lambda: 0})


@SEMANTICS.of(kernel.HighProductOp)
def high_product(op: kernel.HighProductOp, value: ir.Array, multiplier: ir.Array) -> list[ir.Array]:
    return [np.asarray(value.astype(np.int64) * multiplier >> op.dropped).astype(np.int32)]


@SEMANTICS.of(kernel.FillHaloOp)
def fill_halo(op: kernel.FillHaloOp, buffer: ir.Array, value: ir.Array, *dynamic: ir.Array) -> list[ir.Array]:
    amounts = map(int, dynamic)
    low, high = mixed.merge(op.static_low, amounts), mixed.merge(op.static_high, amounts)
    for axis, size in enumerate(buffer.shape):
        along = np.moveaxis(buffer, axis, 0)
        along[: low[axis]] = along[size - high[axis] :] = value
    return []
