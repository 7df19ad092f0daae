"""Recognizes a kernel that sums products of two operands, and bounds any kernel's sums."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.intervals import Range
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.kernel.parts import KernelParts, Operand
from qfuse.dialects.linalg.structure import Reduction
from qfuse.transforms.analysis.clamps import as_clamp
from qfuse.transforms.analysis.ranges import Ranges

# A run of inputs has a whole number of these, which any dot product can load, and is too short to overflow 32 bits.
_STEP, _LONGEST_RUN = 16, 2**13


@dataclass(frozen=True)
class Factor:
    """One side of a kernel's products: `element + offset`, for an element of `operand`. `range` bounds an integer one.

    A float factor `is_widened` if it is `(element - zero) * scale`, for a narrower element. Either step may be missing.
    """

    operand: Operand
    offset: int = 0
    unsigned: bool = False
    range: Range | None = None
    is_widened: bool = False
    zero: Operand | None = None
    scale: Operand | None = None

    @property
    def operands(self) -> list[Operand]:
        return [each for each in (self.operand, self.zero, self.scale) if each]

    def in_32_bits(self, element: Scalar) -> Scalar:
        """The integer factor that an element of the operand stands for."""
        wide = element.to(ir.I32, self.unsigned)
        return wide + self.offset if self.offset else wide

    def is_stored_as(self, element: ir.IntegerType | ir.FloatType) -> bool:
        same_sign = not self.range or self.unsigned == getattr(element, "unsigned", False)
        return same_sign and self.operand.value.type.dtype.itemsize == element.dtype.itemsize


@dataclass(frozen=True)
class Products:
    """Each output sums activation * weight. The last parallel loop, the channel, picks the weights."""

    parts: KernelParts
    activation: Factor
    weight: Factor

    @staticmethod
    def of(parts: KernelParts) -> "Products | None":
        reduction = Reduction.of(parts.op.reduction.block) if parts.init and parts.parallel_loops else None
        if not reduction or not reduction.factors:
            return None
        lhs, rhs = (_factor(value, parts) for value in reduction.factors)
        if not lhs or not rhs or 0 in parts.bounds[parts.parallel_loops - 1 :]:
            return None
        if lhs.is_widened and rhs.is_widened:
            return scaled if (scaled := Products(parts, lhs, rhs)).run else None
        orders = [Products(parts, *pair) for pair in ((lhs, rhs), (rhs, lhs)) if not pair[0].is_widened]
        orders = [each for each in orders if not (each.weight.is_widened and each.weight.offset)]
        matrices = (each for each in orders if each._is_matrix_product and not each.weight.is_widened)
        return next((each for each in orders if each.has_constant_weights), None) or next(matrices, None)

    @property
    def has_constant_weights(self) -> bool:
        """Whether the weights are one constant for all pixels."""
        if not ir.is_fixed(*self.parts.bounds[self.channel_loop :]):
            return False
        operands = self.weight.operands
        varying = (loop for each in operands for loop in each.map.dimensions if self.parts.bounds[loop] != 1)
        is_constant = all(each.value.constant is not None for each in operands)
        return is_constant and all(loop >= self.channel_loop for loop in varying)

    @property
    def _is_matrix_product(self) -> bool:
        maps = self.activation.operand.map, self.weight.operand.map
        uneven = (index.dimensions for map in maps for index in map.results if index.dimension is None)
        # Each index is a plain loop counter, but for one that picks a whole matrix, as `head // 4` does in attention.
        plain = all(loops <= maps[0].dimensions & maps[1].dimensions - {self.depth_loop} for loops in uneven)
        shared = len(self.parts.reduced_loops) == 1 and all(self.depth_loop in map.dimensions for map in maps)
        return plain and shared and self.channel_loop in maps[1].dimensions - maps[0].dimensions

    @cached_property
    def run(self) -> int:
        """If rows of scaled integers meet constant ones: how many inputs in a row share their scales. Otherwise 0."""
        activation, weight, depth = self.activation, self.weight, self.parts.bounds[-1]
        are_integers = activation.range and weight.range and not (activation.zero or weight.offset)
        if not (are_integers and self.has_constant_weights and activation.scale):
            return 0
        *rows, last = activation.operand.map.results
        has_rows = last.dimension == self.depth_loop and all(self.depth_loop not in index.dimensions for index in rows)
        by_channel = self.channel_loop in activation.operand.map.dimensions | activation.scale.map.dimensions
        if not has_rows or by_channel or len(self.parts.reduced_loops) != 1:
            return 0
        inputs = [np.arange(depth) * (loop == self.depth_loop) for loop in range(len(self.parts.bounds))]
        sides = (index for each in (activation.scale, *weight.operands[1:]) for index in each.map.results)
        changes = (np.flatnonzero(np.diff(index.evaluate(inputs) + 0 * inputs[-1])) + 1 for index in sides)
        run = math.gcd(depth, *np.concatenate([[0], *changes]).tolist())
        return run if sums_exactly(run, weight.zero.value.constant if weight.zero else None) else 0

    def by_run(self, side: Operand | None, default: float) -> ir.Array:
        """The zero points or the scales of the weights, as [channel, run]."""
        channels, depth = self.parts.bounds[self.channel_loop :]
        points = [*[0] * self.channel_loop, np.arange(channels)[:, None], np.arange(0, depth, self.run)]
        values = np.asarray(side.value.constant)[tuple(side.map.evaluate(points))] if side else np.float32(default)
        return np.broadcast_to(values, (channels, depth // self.run))

    @property
    def depth_loop(self) -> int:
        return len(self.parts.bounds) - 1

    @property
    def channel_loop(self) -> int:
        return self.parts.parallel_loops - 1

    def _by_channel(self, operand: Operand) -> ir.Array:
        array = operand.constant_over(self.parts.bounds)
        assert array is not None
        shape = self.parts.bounds[self.channel_loop :]
        return np.broadcast_to(array.reshape(array.shape[self.channel_loop :]), shape).reshape(shape[0], -1)

    @property
    def stored_weights(self) -> ir.Array:
        """[channel, point of the reduced loops]"""
        array = self._by_channel(self.weight.operand)
        return array.view(f"u{array.itemsize}") if self.weight.unsigned else array

    @cached_property
    def weight_range(self) -> Range:
        return Range.of_array(self.weights)

    @cached_property
    def weights(self) -> ir.Array:
        """The values that are multiplied, after any offset and scale, as [channel, point of the reduced loops]."""
        array, zero, scale = self.stored_weights, self.weight.zero, self.weight.scale
        if self.weight.is_widened:
            with np.errstate(all="ignore"):
                array = array.astype(np.float32) - (self._by_channel(zero) if zero else 0)
                return array * (self._by_channel(scale) if scale else 1)
        if not self.weight.offset:
            return array
        if self.weight.offset == -128 and array.dtype == np.uint8:
            return (array ^ np.uint8(128)).view(np.int8)
        wide = np.int16 if array.itemsize == 1 and abs(self.weight.offset) < 2**14 else np.int64
        return np.add(array, self.weight.offset, dtype=wide)


def sums_exactly(run: int, zeros: ir.Array | None) -> bool:
    """Whether runs of so many bytes, less these zero points, fill whole dot products and sum in 32 bits."""
    are_whole = zeros is None or bool(((zeros == np.round(zeros)) & (zeros >= -128) & (zeros <= 255)).all())
    return are_whole and run % _STEP == 0 and run <= _LONGEST_RUN


def _factor(value: ir.Value, parts: KernelParts) -> Factor | None:
    operands = {operand.argument: operand for operand in parts.inputs}
    if isinstance(value.type, ir.FloatType):
        return Factor(operands[value]) if value in operands else _widened(value, operands)
    clamp = as_clamp(value, Ranges())
    if clamp.source not in operands or not clamp.is_shift:
        return None
    return Factor(operands[clamp.source], clamp.offset, clamp.unsigned, clamp.range)


def _widened(value: ir.Value, operands: Mapping[ir.Value | None, Operand]) -> Factor | None:
    op = value.owner
    if value.type != ir.F32 or not isinstance(op, ir.Operation):
        return None
    if isinstance(op, arith.ExtfOp):
        return Factor(operands[op.operand], is_widened=True) if op.operand in operands else None
    if isinstance(op, arith.SitofpOp | arith.UitofpOp):
        clamp = as_clamp(op.operand, Ranges(), unsigned=isinstance(op, arith.UitofpOp))
        source = operands.get(clamp.source)
        if not source or not clamp.is_shift or clamp.source.type == ir.I1 or clamp.source.type.dtype.itemsize > 2:
            return None
        return Factor(source, clamp.offset, clamp.unsigned, clamp.range, is_widened=True)
    if not isinstance(op, arith.SubfOp | arith.MulfOp) or not (side := operands.get(op.rhs)):
        return None
    # Each index of a scale or a zero point must depend on one loop only, so that its address is a sum over loops.
    is_apart = all(len(index.dimensions) < 2 for index in side.map.results)
    if not is_apart or not (inner := _widened(op.lhs, operands)) or inner.scale:
        return None
    if isinstance(op, arith.MulfOp):
        return replace(inner, scale=side)
    return None if inner.zero else replace(inner, zero=side)


def accumulator_range(parts: KernelParts) -> tuple[ir.Array, ir.Array]:
    """The least and the greatest result of a 32-bit reduction, with an axis for each loop."""
    assert parts.init
    whole = np.array(ir.I32.limits).reshape(2, *(1,) * len(parts.bounds))
    reduction, init = Reduction.of(parts.op.reduction.block), parts.init.constant_over(parts.bounds)
    counts = [parts.bounds[loop] for loop in parts.reduced_loops]
    if not reduction or not isinstance(reduction.combiner, arith.AddiOp) or init is None or not ir.is_fixed(*counts):
        return whole[0], whole[1]
    products = Products.of(parts)
    if products and products.has_constant_weights and products.activation.range:
        shape = [-1 if loop == products.channel_loop else 1 for loop in range(len(parts.bounds))]
        # A few channels at a time, to spare memory.
        pieces = np.array_split(products.weights, 1 + products.weights.size // 2**22)
        positive = np.concatenate([np.maximum(each, 0).sum(1, np.float64) for each in pieces]).reshape(shape)
        negative = products.weights.sum(1, np.float64).reshape(shape) - positive
        least, most = products.activation.range
        low, high = init + positive * least + negative * most, init + positive * most + negative * least
    else:
        low, high = (init + np.float64(end * math.prod(counts)) for end in Ranges().of(reduction.term))
    wraps = (low < whole[0]) | (high > whole[1])
    return np.where(wraps, whole[0], low).astype(np.int64), np.where(wraps, whole[1], high).astype(np.int64)
