"""An operand's address as an expression of a kernel's loops, counted in elements."""

import numpy as np

from qfuse import ir
from qfuse.dialects.kernel.parts import KernelParts, Operand
from qfuse.dialects.linalg.structure import shape_of
from qfuse.ir.affine import Compound


def address_of(operand: Operand) -> ir.AffineExpr:
    """A tensor counts as contiguous."""
    type = operand.value.type
    strides = type.strided.strides if isinstance(type, ir.MemRefType) else ir.row_major_strides(shape_of(operand.value))
    return sum((index * stride for index, stride in zip(operand.map.results, strides, strict=True)), ir.AffineExpr())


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
