"""An operand's address as an expression of a kernel's loops, counted in elements."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qfuse import ir
from qfuse.dialects.kernel.parts import KernelParts, Operand
from qfuse.dialects.linalg.structure import shape_of
from qfuse.ir.affine import Compound
from qfuse.ir.sizes import names_in

# No tile takes more steps along a loop than this.
_WIDEST_TILE = 256


def address_of(operand: Operand) -> ir.AffineExpr:
    """Its factors may be free sizes. A tensor counts as contiguous."""
    type = operand.value.type
    strides = type.strided.strides if isinstance(type, ir.MemRefType) else ir.row_major_strides(shape_of(operand.value))
    return sum((index * stride for index, stride in zip(operand.map.results, strides, strict=True)), ir.AffineExpr())


class Distances(NamedTuple):
    """An address for the short distances within a tile, in plain numbers even where strides are free.

    Each free stride is a digit of one number, so that generators can still add, sort and compare distances. With rows
    `width * 16` apart and that as the digit 2^14, two rows down and three elements on is `2 * 2^14 + 3`.
    """

    address: ir.AffineExpr
    # From the highest digit down: its place value, and the size that it counts.
    digits: Sequence[tuple[int, int]] = ()

    @staticmethod
    def of(address: ir.AffineExpr, bounds: Sequence[int]) -> "Distances":
        reach = [max(bound, _WIDEST_TILE) if ir.is_fixed(bound) else _WIDEST_TILE for bound in bounds]
        terms: dict[int, list[ir.AffineExpr]] = {1: []}
        for term, stride in address.terms:
            factor = math.gcd(stride.factored()[0], stride.constant) if isinstance(stride, ir.FreeSize) else stride
            terms.setdefault(stride // factor, []).append(ir.AffineExpr(((term, factor),)))
        if len(terms) == 1:
            return Distances(address if ir.is_fixed(address.constant) else ir.AffineExpr(address.terms))
        place, packed, digits = 1, ir.AffineExpr(), list[tuple[int, int]]()
        for unit in sorted(terms, key=lambda unit: (unit != 1, ir.typical(unit))):
            digit = ir.AffineExpr.sum(terms[unit])
            if unit != 1:
                common = math.gcd(*(factor for _, factor in digit.terms))
                digit, unit = digit // common, unit * common
            low, high = digit.limits(reach)
            packed, digits = packed + digit * place, [(place, unit), *digits]
            place <<= (4 * max(high - low, _WIDEST_TILE)).bit_length()
        if place > 2**62:
            raise ir.NeedsFixedSize("a tensor has too many free strides", names_in(*terms))
        return Distances(packed, digits[:-1])

    def split(self, distance: int) -> list[int]:
        """A count for each digit, and the elements that are left. Any may be negative."""
        counts = []
        for place, _ in self.digits:
            counts.append((distance + place // 2) // place)
            distance -= counts[-1] * place
        return [*counts, distance]

    @property
    def units(self) -> list[int]:
        return [*(unit for _, unit in self.digits), 1]

    def elements(self, distance: int) -> int:
        """The distance as it is in memory."""
        return sum(map(operator.mul, self.split(distance), self.units)) if self.digits else distance


def distances_in(operand: Operand, parts: KernelParts) -> ir.AffineExpr:
    return Distances.of(address_of(operand), parts.bounds).address


def stride_along(address: ir.AffineExpr, loop: int) -> int | None:
    """The step that one iteration of a loop makes, or None if that varies."""
    stride = 0
    for term, factor in address.terms:
        if isinstance(term, Compound):
            if loop in term.lhs.dimensions | term.rhs.dimensions:
                return None
        elif term.position == loop:
            stride = factor
    return stride


def runs_on(address: ir.AffineExpr, outer: int, inner: int, inner_size: int) -> bool:
    """Whether two loops walk through memory as a single longer one would."""
    step = stride_along(address, inner)
    return step is not None and stride_along(address, outer) == step * inner_size


def reduction_offsets(address: ir.AffineExpr, parts: KernelParts) -> ir.Array:
    """How far each point of the reduced loops lies from the first."""
    grid = np.indices([bound if loop in parts.reduced_loops else 1 for loop, bound in enumerate(parts.bounds)])
    offsets = np.broadcast_to(address.evaluate(list(grid)), grid.shape[1:]).ravel()
    return np.asarray(offsets - offsets[0])
