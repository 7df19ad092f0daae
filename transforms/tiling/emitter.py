"""Turns expressions and boxes into affine ops and slices."""

import math
from collections.abc import Sequence
from dataclasses import replace

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.affine import ops_gen as affine
from qfuse.dialects.arith.trace import constant
from qfuse.dialects.memref import ops_gen as memref
from qfuse.dialects.shaped import Slice
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import empty
from qfuse.transforms.tiling.indices import Box, Dimension, Expr, Indices, MinOrMax


class Emitter:
    """Inserts at one place, and each expression once."""

    def __init__(self, builder: ir.Builder, indices: Indices) -> None:
        self.builder, self.indices = builder, indices
        self._values: dict[Expr | MinOrMax, ir.Value] = {}

    def value(self, expression: Expr) -> ir.Value:
        if expression not in self._values:
            self._values[expression] = self._emit(expression)
        return self._values[expression]

    def offset(self, expression: Expr) -> mixed.Size:
        expression = self.indices.simplified(expression)
        return self.value(expression) if (known := self.indices.as_size(expression)) is None else known

    def size(self, expression: Expr) -> mixed.Size:
        """A size that varies is an `affine.min` with its greatest value, if it has one, for allocation to read."""
        low, high = self.indices.limits(expression)
        if low == high or math.isinf(high):
            return self.offset(expression)
        atom = self.indices.atom_of(expression)
        candidates = atom.candidates if isinstance(atom, MinOrMax) and atom.kind == "min" else (expression,)
        return self._extreme(MinOrMax("min", (Expr.of(int(high)), *(each for each in candidates if each.terms))))

    def settled(self, expression: Expr) -> Expr:
        """Emits the size, and gives an expression that names that very value, not the sum that it was computed from."""
        size = self.size(expression)
        return self.indices.intern(size) if isinstance(size, ir.Value) else expression

    def slice(self, box: Box) -> Slice:
        return Slice([self.offset(span.start) for span in box], [self.size(span.size) for span in box], [1] * len(box))

    def is_whole(self, value: ir.Value, box: Box) -> bool:
        pairs = zip(box, self.indices.whole(value), strict=True)
        return all(self.indices.covers(span, whole) for span, whole in pairs)

    def cut(self, value: ir.Value, box: Box) -> ir.Value:
        """A slice of a tensor or a view of a buffer; the value itself if the box is all of it."""
        if self.is_whole(value, box):
            return value
        type, part = value.shaped, self.slice(box)
        sliced = replace(type, shape=mixed.static(part.sizes))
        if isinstance(type, ir.MemRefType) and isinstance(sliced, ir.MemRefType):
            sliced = replace(sliced, layout=_view_layout(type, mixed.static(part.offsets)))
            return self.builder.value(memref.SubviewOp(value, result_type=sliced, **part.arguments()))
        return self.builder.value(tensor.ExtractSliceOp(value, result_type=sliced, **part.arguments()))

    def blank(self, like: ir.Value, box: Box) -> ir.Value:
        return empty(self.builder, [self.size(span.size) for span in box], like.shaped.element)

    def cast(self, value: ir.Value, type: ir.Type) -> ir.Value:
        return value if value.type == type else self.builder.value(tensor.CastOp(value, type))

    def _emit(self, expression: Expr) -> ir.Value:
        if (known := self.indices.as_size(expression)) is not None:
            return constant(self.builder, known, ir.INDEX)
        atom = self.indices.atom_of(expression)
        if isinstance(atom, Dimension):
            dim = memref.DimOp if isinstance(atom.value.type, ir.MemRefType) else tensor.DimOp
            return self.builder.value(dim(atom.value, self.value(Expr.of(atom.axis))))
        if isinstance(atom, MinOrMax):
            return self._extreme(atom)
        return atom if isinstance(atom, ir.Value) else self._apply(affine.ApplyOp, [expression])

    def _extreme(self, atom: MinOrMax) -> ir.Value:
        if atom not in self._values:
            self._values[atom] = self._apply(affine.MinOp if atom.kind == "min" else affine.MaxOp, atom.candidates)
        return self._values[atom]

    def _apply(self, op: type[affine.ApplyOp | affine.MinOp | affine.MaxOp], results: Sequence[Expr]) -> ir.Value:
        atoms = ir.dims(len(self.indices.atoms))
        used = sorted(frozenset().union(*(result.dimensions for result in results)))
        operands = [self.value(atoms[position]) for position in used]
        for position, dimension in zip(used, ir.dims(len(used)), strict=True):
            atoms[position] = dimension
        map = ir.AffineMap.of(len(used), [result.evaluate(atoms) for result in results])
        return self.builder.value(op(operands, map=map))


def _view_layout(source: ir.MemRefType, offsets: Sequence[int]) -> ir.StridedLayout:
    if source.layout and not isinstance(source.layout, ir.StridedLayout):
        return ir.StridedLayout((ir.DYNAMIC,) * source.rank, ir.DYNAMIC)
    layout = source.strided
    terms = [(layout.offset, 1), *(pair for pair in zip(offsets, layout.strides, strict=True) if pair[0])]
    known = not any(ir.DYNAMIC in term for term in terms)
    return ir.StridedLayout(layout.strides, sum(map(math.prod, terms)) if known else ir.DYNAMIC)
