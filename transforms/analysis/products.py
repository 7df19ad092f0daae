"""Recognizes a kernel that sums products of two operands, and bounds any kernel's sums."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.kernel.parts import KernelParts, Operand
from qfuse.dialects.linalg.structure import Reduction
from qfuse.transforms.analysis.clamps import as_clamp
from qfuse.transforms.analysis.ranges import Range, Ranges


@dataclass(frozen=True)
class Factor:
    """An operand's element plus a constant. `range` is that of the sum, for integers."""

    operand: Operand
    offset: int = 0
    unsigned: bool = False
    range: Range | None = None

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
        orders = Products(parts, lhs, rhs), Products(parts, rhs, lhs)
        matrices = (each for each in orders if each._is_matrix_product)
        return next((each for each in orders if each.has_constant_weights), None) or next(matrices, None)

    @property
    def has_constant_weights(self) -> bool:
        """Whether the weights are one constant for all pixels."""
        if not ir.is_fixed(*self.parts.bounds[self.channel_loop :]):
            return False
        varying = (loop for loop in self.weight.operand.map.dimensions if self.parts.bounds[loop] != 1)
        return self.weight.operand.value.constant is not None and all(loop >= self.channel_loop for loop in varying)

    @property
    def _is_matrix_product(self) -> bool:
        maps = self.activation.operand.map, self.weight.operand.map
        plain = all(index.dimension is not None or not index.terms for map in maps for index in map.results)
        shared = len(self.parts.reduced_loops) == 1 and all(self.depth_loop in map.dimensions for map in maps)
        return plain and shared and self.channel_loop in maps[1].dimensions - maps[0].dimensions

    @property
    def depth_loop(self) -> int:
        return len(self.parts.bounds) - 1

    @property
    def channel_loop(self) -> int:
        return self.parts.parallel_loops - 1

    @cached_property
    def weights(self) -> ir.Array:
        """[channel, point of the reduced loops], with the offset applied."""
        array = self.weight.operand.constant_over(self.parts.bounds)
        assert array is not None
        shape = self.parts.bounds[self.channel_loop :]
        array = np.broadcast_to(array.reshape(array.shape[self.channel_loop :]), shape).reshape(shape[0], -1)
        if self.weight.unsigned:
            array = array.view(f"u{array.itemsize}")
        if not self.weight.offset:
            return array
        wide = np.int16 if array.itemsize == 1 and abs(self.weight.offset) < 2**14 else np.int64
        return array.astype(wide) + self.weight.offset


def _factor(value: ir.Value, parts: KernelParts) -> Factor | None:
    operands = {operand.argument: operand for operand in parts.inputs}
    if isinstance(value.type, ir.FloatType):
        return Factor(operands[value]) if value in operands else None
    clamp = as_clamp(value, Ranges())
    if clamp.source not in operands or not clamp.is_shift:
        return None
    return Factor(operands[clamp.source], clamp.offset, clamp.unsigned, clamp.range)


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
        positive = np.maximum(products.weights, 0).sum(1, np.float64).reshape(shape)
        negative = np.minimum(products.weights, 0).sum(1, np.float64).reshape(shape)
        least, most = products.activation.range
        low, high = init + positive * least + negative * most, init + positive * most + negative * least
    else:
        low, high = (init + np.float64(end * math.prod(counts)) for end in Ranges().of(reduction.term))
    wraps = (low < whole[0]) | (high > whole[1])
    return np.where(wraps, whole[0], low).astype(np.int64), np.where(wraps, whole[1], high).astype(np.int64)
