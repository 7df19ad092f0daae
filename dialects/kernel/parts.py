"""A kernel taken apart, so that passes can change its operands and put it together again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.tensor.builders import empty

Product = Callable[[Scalar, Scalar], Scalar]


@dataclass(eq=False)
class Operand:
    """`argument` is the element as a region sees it. The output has none."""

    value: ir.Value
    map: ir.AffineMap
    argument: ir.Value | None = None

    def constant_over(self, bounds: tuple[int, ...]) -> ir.Array | None:
        """A constant's element at each point of the loops. Loops that it does not depend on get size 1."""
        if self.value.constant is None or not ir.is_fixed(*(bounds[loop] for loop in self.map.dimensions)):
            return None
        sizes = [bound if loop in self.map.dimensions else 1 for loop, bound in enumerate(bounds)]
        loops = [result.dimension for result in self.map.results]
        if (
            None not in loops
            and self.value.constant.shape == tuple(sizes[loop or 0] for loop in loops)
            and len(set(loops)) == len(loops)
        ):
            return self.value.constant.transpose(np.argsort(np.array(loops, int))).reshape(sizes)
        return np.broadcast_to(self.value.constant[tuple(self.map.evaluate(np.indices(sizes, sparse=True)))], sizes)


class KernelParts:
    """`init` is the reduction's initial value. Its `argument` is the epilogue's: the finished accumulator."""

    def __init__(self, op: kernel.FusedOp) -> None:
        self.op, self.bounds, self.parallel_loops = op, op.bounds, op.parallel_loops
        count = len(op.inputs)
        arguments = [*(op.reduction.block.arguments[:-1] if count else ()), *op.epilogue.block.arguments, None]
        *operands, self.output = map(Operand, op.operands, op.indexing_maps, arguments)
        self.inputs, self.extras = operands[: max(count - 1, 0)], operands[count:]
        self.init = operands[count - 1] if count else None

    @property
    def operands(self) -> list[Operand]:
        return [*self.inputs, *([self.init] if self.init else []), *self.extras, self.output]

    @property
    def reduced_loops(self) -> range:
        return range(self.parallel_loops, len(self.bounds))

    @property
    def note(self) -> kernel.NoteExtremesOp | None:
        return next((op for op in self.op.epilogue.block if isinstance(op, kernel.NoteExtremesOp)), None)

    def add_extra(self, value: ir.Value, map: ir.AffineMap) -> ir.Value:
        argument = self.op.epilogue.block.add_argument(ir.element_type(value.type))
        self.extras.append(Operand(value, map, argument))
        return argument

    def sum_products(self, factors: Sequence[Operand], product: Product) -> None:
        """Replaces the reduction by a sum of the products of these two."""
        assert self.init
        self.inputs = list(factors)
        self.op.reduction.take()
        self.op.reduction.add(_multiply_add(ir.Builder.before(self.op), [*factors, self.init], product))

    def rebuild(self, keep_unused: bool = False) -> kernel.FusedOp:
        """Inserts a kernel of the current parts before the old one, which loses its regions. Unused extras go."""
        old, block = self.op, self.op.epilogue.block
        ir.erase_dead_ops(old)
        self.extras = [extra for extra in self.extras if extra.argument and (extra.argument.uses or keep_unused)]
        kept = (extra.argument for extra in self.extras if extra.argument)
        block.keep_arguments([*block.arguments[: bool(self.init)], *kept])
        values, count = [operand.value for operand in self.operands], len(self.inputs) + bool(self.init)
        self.op = kernel.FusedOp(
            values[:count],
            values[count:-1],
            values[-1],
            [values[-1].type] if isinstance(values[-1].type, ir.TensorType) else [],
            indexing_maps=tuple(operand.map for operand in self.operands),
            bounds=self.bounds,
            parallel_loops=self.parallel_loops,
            reduction=old.reduction.take(),
            epilogue=old.epilogue.take(),
        )
        self.op.attributes = old.attributes | self.op.attributes
        return ir.Builder.before(old).add(self.op)

    def commit(self, keep_unused: bool = False) -> kernel.FusedOp:
        """Replaces the old kernel."""
        old = self.op
        old.replace_with(self.rebuild(keep_unused).results)
        return self.op


def copy_kernel(
    builder: ir.Builder, source: ir.Value, destination: ir.Value, axes: Sequence[int] | None = None
) -> kernel.FusedOp:
    """`axes` gives the source's axis for each of the destination's, if they differ."""
    rank, body = len(destination.shape), ir.Block([source.shaped.element])
    axes = range(rank) if axes is None else axes
    builder.inside(body).add(kernel.YieldOp(body.arguments[0]))
    return builder.add(
        kernel.FusedOp(
            [],
            [source],
            destination,
            [destination.type] if isinstance(destination.type, ir.TensorType) else [],
            indexing_maps=(
                ir.AffineMap.of(rank, [ir.dims(rank)[axes.index(axis)] for axis in range(rank)]),
                ir.AffineMap.identity(rank),
            ),
            bounds=tuple(
                source.shape[axis] if size == ir.DYNAMIC else size
                for axis, size in zip(axes, destination.shape, strict=True)
            ),
            parallel_loops=rank,
            epilogue=ir.Region(body),
        )
    )


def _multiply_add(builder: ir.Builder, operands: Sequence[Operand], product: Product) -> ir.Block:
    """The reduction of two factors and an initial value."""
    block = ir.Block(ir.element_type(each.value.type) for each in operands)
    x, weight, total = (Scalar(builder.inside(block), argument) for argument in block.arguments)
    total.builder.add(kernel.YieldOp((total + product(x, weight)).value))
    return block


def sums_kernel(
    builder: ir.Builder, operands: Sequence[Operand], bounds: Sequence[int], parallel_loops: int, product: Product
) -> ir.Value:
    """A kernel that sums products of two operands onto a third, and has no epilogue."""
    epilogue = ir.Block([element := ir.element_type(operands[-1].value.type)])
    builder.inside(epilogue).add(kernel.YieldOp(epilogue.arguments[0]))
    output = empty(builder, bounds[:parallel_loops], element)
    return builder.value(
        kernel.FusedOp(
            [each.value for each in operands],
            [],
            output,
            [output.type],
            indexing_maps=(*(each.map for each in operands), ir.AffineMap.of(len(bounds), ir.dims(parallel_loops))),
            bounds=tuple(bounds),
            parallel_loops=parallel_loops,
            reduction=ir.Region(_multiply_add(builder, operands, product)),
            epilogue=ir.Region(epilogue),
        )
    )


def kernels_in(root: ir.Operation) -> list[kernel.FusedOp]:
    return [op for op in root.walk() if isinstance(op, kernel.FusedOp)]
