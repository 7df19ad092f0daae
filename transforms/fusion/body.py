"""Assembles the body of a structured op from the bodies of others, and collects the operands that it needs."""

from collections.abc import Callable, Sequence

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar, constant
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.linalg.structure import shape_of


def inverse(map: ir.AffineMap) -> ir.AffineMap | None:
    """The map from an operand's indices back to the loops, if `map` is a permutation."""
    positions = [result.dimension for result in map.results]
    if len(positions) != map.dimension_count or set(positions) != set(range(len(positions))):
        return None
    return ir.AffineMap.of(
        len(positions), [ir.dims(len(positions))[positions.index(loop)] for loop in range(len(positions))]
    )


def is_elementwise(op: object) -> bool:
    """Whether a `linalg.generic` on tensors computes each element of its one result once."""
    return (
        isinstance(op, linalg.GenericOp)
        and len(op.results) == len(op.outputs) == 1
        and inverse(op.indexing_maps[-1]) is not None
    )


def turns(op: linalg.GenericOp, operand: ir.Value) -> bool:
    """Whether an elementwise op reads the operand with another last axis than that of its result.

    A reduction has its channels last. Fused with such an op it would lose them, and with them its dot products.
    """

    def last_loop(position: int) -> int | None:
        sized = zip(op.indexing_maps[position].results, shape_of(op.operands[position]), strict=True)
        return next((index.dimension for index, size in reversed(list(sized)) if size != 1), None)

    return last_loop(op.operands.index(operand)) != last_loop(-1)


def is_splat(value: ir.Value) -> bool:
    op = value.owner
    return (
        isinstance(op, ir.Operation)
        and value.constant is not None
        and getattr(op.attributes.get("value"), "is_splat", True)
    )


class BodyBuilder:
    """`index_op` makes the op that gives a loop's counter in the new body."""

    def __init__(self, location: ir.Location, index_op: Callable[..., ir.Operation]) -> None:
        self.builder = ir.Builder(ir.Block(), location=location)
        self.operands: dict[tuple[ir.Value, ir.AffineMap], ir.Value] = {}
        self._index_op = index_op

    @property
    def block(self) -> ir.Block:
        return self.builder.block

    def element(self, operand: ir.Value, map: ir.AffineMap) -> ir.Value:
        """The element that `map` picks, as a constant where possible, and else as an argument."""
        element = ir.element_type(operand.type)
        if is_splat(operand):
            assert operand.constant is not None
            return constant(self.builder, operand.constant.flat[0], element)
        if (operand, map) not in self.operands:
            self.operands[operand, map] = self.block.add_argument(element)
        return self.operands[operand, map]

    def inline(
        self,
        op: linalg.GenericOp,
        loops: ir.AffineMap,
        element: Callable[[ir.Value, ir.AffineMap], ir.Value],
        last: ir.Value | None = None,
    ) -> Sequence[ir.Value]:
        """Copies `op`'s body and gives what it yields. `loops` gives `op`'s loops in terms of the new ones.

        `element` supplies each operand that the body reads, but for the last if `last` is given.
        """
        source = op.body.block
        mapping = {source.arguments[-1]: last} if last else {}
        for argument, operand, map in zip(source.arguments, op.operands, op.indexing_maps, strict=True):
            if argument.uses and argument not in mapping:
                mapping[argument] = element(operand, map.compose(loops))
        for inner in source:
            if isinstance(inner, linalg.IndexOp):
                mapping[inner.result] = self._index(loops.results[inner.dim])
            elif inner is not source.last:
                self.builder.add(inner.clone(mapping))
        return [mapping.get(value, value) for value in source.terminator.operands]

    def as_generic(
        self, builder: ir.Builder, result: ir.Value, output: ir.Value, map: ir.AffineMap
    ) -> linalg.GenericOp:
        """Ends the body, and inserts the elementwise op that has it. `map` is that of the output."""
        self.builder.add(linalg.YieldOp([result]))
        self.block.add_argument(output.shaped.element)
        generic = linalg.GenericOp(
            [operand for operand, _ in self.operands],
            [output],
            [output.type],
            indexing_maps=(*(own for _, own in self.operands), map),
            iterator_types=tuple("parallel" for _ in map.results),
            body=ir.Region(self.block),
        )
        return builder.add(generic)

    def _index(self, expression: ir.AffineExpr) -> ir.Value:
        counters = {
            loop: Scalar(self.builder, self.builder.value(self._index_op(dim=loop)))
            for loop in sorted(expression.dimensions)
        }
        if expression.dimension is not None:
            return counters[expression.dimension].value
        total = expression.evaluate([counters.get(loop) for loop in range(max(counters, default=0) + 1)])
        return total.value if isinstance(total, Scalar) else constant(self.builder, total, ir.INDEX)
