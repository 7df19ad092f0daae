"""Recognizes a kernel that sums products of two operands, and bounds any kernel's sums."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.intervals import Range
from qfuse.dialects.builtin import ops_gen as builtin
from qfuse.dialects.kernel.parts import KernelParts, Operand
from qfuse.dialects.linalg.structure import Reduction
from qfuse.transforms.analysis.clamps import as_clamp
from qfuse.transforms.analysis.ranges import Ranges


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
        orders = [Products(parts, *pair) for pair in ((lhs, rhs), (rhs, lhs)) if not pair[0].is_widened]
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
    if isinstance(op, arith.SitofpOp | arith.UitofpOp | arith.ExtfOp):
        source = op.operands[0]
        source = source.owner.operands[0] if isinstance(source.owner, builtin.UnrealizedConversionCastOp) else source
        is_narrow = source in operands and source.type != ir.I1 and source.type.dtype.itemsize <= 2
        return Factor(operands[source], unsigned=isinstance(op, arith.UitofpOp), is_widened=True) if is_narrow else None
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
