"""Offsets and sizes as expressions, with what can be proved about them.

An expression is affine in atoms: SSA values, sizes of dimensions, free sizes, and least or greatest values of others.
Its limits are exact if it depends on one counter with a static range, as it is then evaluated for every iteration.
Otherwise they come from interval arithmetic.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.affine import ops_gen as affine
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.memref import ops_gen as memref
from qfuse.dialects.scf.structure import Counter, ranges_of
from qfuse.dialects.shaped import Slice, kept_dimensions
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.ir import sizes
from qfuse.ir.affine import Compound

Expr = ir.AffineExpr
AffineOp = affine.ApplyOp | affine.MinOp | affine.MaxOp
ZERO = Expr()
_MOST_ITERATIONS = 2**16


class Dimension(NamedTuple):
    value: ir.Value
    axis: int


class MinOrMax(NamedTuple):
    kind: Literal["min", "max"]
    candidates: tuple[Expr, ...]


Atom = ir.Value | Dimension | MinOrMax | ir.FreeSize


class Span(NamedTuple):
    start: Expr
    size: Expr

    @property
    def stop(self) -> Expr:
        return self.start + self.size


Box = tuple[Span, ...]


def range_of(counter: ir.Value) -> Counter | None:
    block = counter.owner
    if not (isinstance(block, ir.Block) and block.parent and block.parent.parent):
        return None
    ranges = ranges_of(block.parent.parent)
    return ranges[counter.index] if counter.index < len(ranges) else None


def _has_constant_divisors(expression: Expr) -> bool:
    return all(
        term.kind != "*" and not term.rhs.terms and term.rhs.constant > 0 and _has_constant_divisors(term.lhs)
        for term, _ in expression.terms
        if isinstance(term, Compound)
    )


class Indices:
    """Builds expressions and proves facts about them. Dimension n of an expression stands for `atoms[n]`.

    It caches what it learns of each value, so make a new one for each rewrite.
    """

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self._expressions: dict[Atom, Expr] = {}
        self._values: dict[ir.Value, Expr] = {}
        self._same_shapes: dict[ir.Value, ir.Value] = {}
        # For each atom: the values and dimensions that it is made of, its limits, and its value in each iteration.
        self._leaves: list[frozenset[int]] = []
        self._limits: list[tuple[float, float]] = []
        self._samples: list[ir.Array | None] = []

    def of(self, size: mixed.Size) -> Expr:
        if isinstance(size, ir.FreeSize):
            factor, core = size.factored()
            return self.intern(core) * factor + int(size.constant)
        if not isinstance(size, ir.Value):
            return Expr.of(size)
        if size not in self._values:
            # Narrower integers, which count some loops, may wrap around.
            known = self._look_through(size) if size.type == ir.INDEX or size.constant is not None else None
            self._values[size] = known or self.intern(size)
        return self._values[size]

    def _look_through(self, value: ir.Value) -> Expr | None:
        op = value.owner
        if value.known is not None:
            return self.of(ir.integer(value.known.item()))
        if isinstance(op, tensor.DimOp | memref.DimOp) and isinstance(op.source.type, ir.ShapedType):
            axis = op.index.constant
            return self.extent(op.source, int(axis)) if axis is not None and 0 <= axis < op.source.type.rank else None
        if isinstance(op, AffineOp) and all(map(_has_constant_divisors, op.map.results)):
            operands = [self.of(operand) for operand in op.operands]
            results = op.map.evaluate(operands, operands[op.map.dimension_count :])
            return self._extreme("max" if isinstance(op, affine.MaxOp) else "min", results)
        if isinstance(op, arith.AddiOp | arith.SubiOp | arith.MuliOp | arith.MinsiOp | arith.MaxsiOp):
            lhs, rhs = self.of(op.lhs), self.of(op.rhs)
            if isinstance(op, arith.MinsiOp | arith.MaxsiOp):
                return self._extreme("max" if isinstance(op, arith.MaxsiOp) else "min", [lhs, rhs])
            if isinstance(op, arith.MuliOp):
                return None if lhs.terms and rhs.terms else lhs * rhs
            return lhs + rhs if isinstance(op, arith.AddiOp) else lhs - rhs
        return None

    def extent(self, value: ir.Value, axis: int) -> Expr:
        """The size of a dimension, from as far back as it can be traced."""
        while value.shape[axis] == ir.DYNAMIC and (source := self._same_shapes.get(value) or _same_shape(value)):
            value = source
        op = value.owner
        if value.shape[axis] != ir.DYNAMIC:
            return self.of(value.shape[axis])
        if isinstance(op, tensor.EmptyOp | tensor.GenerateOp | memref.AllocOp | memref.AllocaOp | memref.ViewOp):
            return self.of(mixed.merge(value.shape, op.sizes)[axis])
        if isinstance(op, tensor.ExtractSliceOp | memref.SubviewOp):
            return self.of(Slice.of(op).sizes[(kept_dimensions(op.static_sizes, value.shape) or [])[axis]])
        if isinstance(op, tensor.PadOp):
            low, high = self.padding(op)[axis]
            return low + self.extent(op.source, axis) + high
        return self.intern(Dimension(value, axis))

    def assume_same_shape(self, value: ir.Value, other: ir.Value) -> None:
        """For a carried value, whose loop is known to keep the shape of its initial one."""
        self._same_shapes[value] = other

    def padding(self, op: tensor.PadOp) -> list[tuple[Expr, Expr]]:
        sides = mixed.merge(op.static_low, op.low), mixed.merge(op.static_high, op.high)
        return [(self.of(low), self.of(high)) for low, high in zip(*sides, strict=True)]

    def whole(self, value: ir.Value) -> Box:
        rank = value.type.rank if isinstance(value.type, ir.ShapedType) else 0
        return tuple(Span(ZERO, self.extent(value, axis)) for axis in range(rank))

    def box_of(self, op: ir.Operation) -> Box | None:
        """What a slice op takes, unless it skips elements or drops dimensions."""
        offsets, counts, strides = ([self.of(size) for size in part] for part in Slice.of(op))
        if any(stride != Expr.of(1) for stride in strides) or len(counts) != len(op.results[0].shape):
            return None
        return tuple(map(Span, offsets, counts))

    def atom_of(self, expression: Expr) -> Atom | None:
        return None if expression.dimension is None else self.atoms[expression.dimension]

    def as_size(self, expression: Expr) -> int | None:
        """The number or the free size that it is, if it depends on nothing else."""
        if all(isinstance(self.atoms[position], ir.FreeSize) for position in expression.dimensions):
            return ir.integer(expression.evaluate(self.atoms))
        return None

    def leaves(self, *expressions: Expr) -> list[Atom]:
        """The values and dimensions that the expressions depend on."""
        return [self.atoms[position] for position in sorted(self._leaves_of(expressions))]

    def minimum(self, *candidates: Expr | int) -> Expr:
        return self._extreme("min", candidates)

    def maximum(self, *candidates: Expr | int) -> Expr:
        return self._extreme("max", candidates)

    def hull(self, first: Span, second: Span) -> Span:
        if first == second:
            return first
        start = self.minimum(first.start, second.start)
        return Span(start, self.maximum(first.stop, second.stop) - start)

    def at_most(self, lhs: Expr | int, rhs: Expr | int) -> bool:
        """Whether `lhs <= rhs` is certain."""
        return self.limits(Expr.of(rhs) - lhs)[0] >= 0

    def covers(self, outer: Span, inner: Span) -> bool:
        return self.at_most(outer.start, inner.start) and self.at_most(inner.stop, outer.stop)

    def simplified(self, expression: Expr) -> Expr:
        low, high = self.limits(expression)
        return Expr.of(int(low)) if low == high else expression

    def limits(self, expression: Expr) -> tuple[float, float]:
        """The least and the greatest value that the expression can have; infinite where nothing is known."""
        if (samples := self._sample([expression])) is not None:
            return int(np.min(samples[0])), int(np.max(samples[0]))
        low: float = expression.constant
        high: float = expression.constant
        for term, factor in expression.terms:
            ends = self._limits_of_division(term) if isinstance(term, Compound) else self._limits[term.position]
            low, high = low + min(end * factor for end in ends), high + max(end * factor for end in ends)
        return low, high

    def _limits_of_division(self, term: Compound) -> tuple[float, float]:
        divisor = term.rhs.constant
        if term.kind == "mod":
            return 0, divisor - 1
        bias = divisor - 1 if term.kind == "ceildiv" else 0
        low, high = (end if math.isinf(end) else (end + bias) // divisor for end in self.limits(term.lhs))
        return low, high

    def _leaves_of(self, expressions: Iterable[Expr]) -> frozenset[int]:
        return frozenset().union(*(self._leaves[atom] for expression in expressions for atom in expression.dimensions))

    def _sample(self, expressions: Sequence[Expr]) -> list[Any] | None:
        leaves = self._leaves_of(expressions)
        if len(leaves) != 1 or self._samples[min(leaves)] is None:
            return None
        return [expression.evaluate(self._samples) for expression in expressions]

    def _extreme(self, kind: Literal["min", "max"], candidates: Iterable[Expr | int]) -> Expr:
        def beats(first: Expr, second: Expr) -> bool:
            return self.at_most(first, second) if kind == "min" else self.at_most(second, first)

        kept: list[Expr] = []
        for candidate in map(Expr.of, candidates):
            if not any(beats(other, candidate) for other in kept):
                kept = [other for other in kept if not beats(candidate, other)] + [candidate]
        return self.simplified(kept[0] if len(kept) == 1 else self.intern(MinOrMax(kind, tuple(kept))))

    def intern(self, atom: Atom) -> Expr:
        if atom not in self._expressions:
            limits, samples = self._describe(atom)
            position = len(self.atoms)
            self._expressions[atom] = ir.dims(position + 1)[-1]
            self.atoms.append(atom)
            self._leaves.append(
                self._leaves_of(atom.candidates) if isinstance(atom, MinOrMax) else frozenset([position])
            )
            self._limits.append(limits if samples is None else (int(samples.min()), int(samples.max())))
            self._samples.append(samples)
        return self._expressions[atom]

    def _describe(self, atom: Atom) -> tuple[tuple[float, float], ir.Array | None]:
        if isinstance(atom, Dimension):
            return (0, math.inf), None
        if isinstance(atom, ir.FreeSize):
            return (sizes.limits(atom)[0], math.inf), None
        if isinstance(atom, MinOrMax):
            pick, pick_each = (min, np.minimum) if atom.kind == "min" else (max, np.maximum)
            low, high = map(pick, zip(*map(self.limits, atom.candidates), strict=True))
            samples = self._sample(atom.candidates)
            return (low, high), functools.reduce(pick_each, samples) if samples else None
        if (bounds := range_of(atom)) is None:
            return (-math.inf, math.inf), None
        lower, upper, step = map(self.of, bounds)
        static = not (lower.terms or upper.terms or step.terms)
        if static and 0 < upper.constant - lower.constant <= step.constant * _MOST_ITERATIONS:
            return (lower.constant, upper.constant), np.arange(lower.constant, upper.constant, step.constant)
        low = self.limits(lower)[0]
        return (low, max(low, self.limits(upper)[1] - 1)), None


def _same_shape(value: ir.Value) -> ir.Value | None:
    """The operand that a result takes its shape from."""
    op = value.owner
    if isinstance(op, tensor.CastOp | memref.CastOp):
        return op.source if isinstance(op.source.type, ir.ShapedType) else None
    if isinstance(op, tensor.InsertSliceOp | tensor.InsertOp):
        return op.dest
    if isinstance(op, ir.Operation) and op.name.startswith(("linalg.", "kernel.", "scf.forall")):
        return op.operands[value.index - len(op.results)]
    return None
