"""Runs the body of a loop nest on whole tensors, which have an axis for each loop that they depend on."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays import movement
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import GatherDimensions, dense
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.picked import Picked
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.transforms.legalize.linalg import scalars


class Traced(NamedTuple):
    """A scalar of the body, for all iterations at once. `loops` has the loop of each axis."""

    tensor: Tensor
    loops: tuple[int, ...] = ()


class Nest:
    """`bounds` has the length of each loop, in the order that axes should have. `reads` is by the body's arguments."""

    def __init__(
        self, builder: ir.Builder, bounds: Mapping[int, int], reads: Mapping[ir.Value, tuple[ir.Value, ir.AffineMap]]
    ) -> None:
        self.builder, self.bounds, self.reads = builder, bounds, reads
        self._known: dict[ir.Value, Traced] = {}

    def __getitem__(self, value: ir.Value) -> Traced:
        """What lies outside the body is already a tensor."""
        if isinstance(value.type, ir.TensorType):
            return Traced(Tensor(self.builder, value))
        if value not in self._known:
            op = value.owner
            self._known[value] = self.run(op) if isinstance(op, ir.Operation) else self._read(*self.reads[value])
        return self._known[value]

    def run(self, op: ir.Operation) -> Traced:
        if isinstance(op, linalg.IndexOp):
            return self._counter(op.dim)
        if isinstance(op, tensor.ExtractOp):
            places = [each.owner.dim if isinstance(each.owner, linalg.IndexOp) else self[each] for each in op.indices]
            return self._gather(Tensor(self.builder, op.operands[0]), places)
        if op.regions:
            scalars.refuse(op, " in the body of a loop nest")
        loops = self._union(operands := [self[value] for value in op.operands])
        return Traced(scalars.compute(self.builder, op, *(self.over(each, loops) for each in operands)), loops)

    def over(self, x: Traced, loops: Sequence[int]) -> Tensor:
        """With these axes, among which are its own."""
        own = [loop for loop in loops if loop in x.loops]
        ordered = x.tensor.transpose(list(map(x.loops.index, own)))
        return ordered.broadcast_to([self.bounds[loop] for loop in loops], list(map(loops.index, own)))

    def _union(self, operands: Sequence[Traced]) -> tuple[int, ...]:
        return tuple(loop for loop in self.bounds if any(loop in each.loops for each in operands))

    def _counter(self, loop: int) -> Traced:
        type = ir.TensorType((self.bounds[loop],), ir.I64)
        return Traced(Tensor(self.builder, self.builder.value(mhlo.IotaOp(type, iota_dimension=0))), (loop,))

    def _read(self, value: ir.Value, map: ir.AffineMap) -> Traced:
        x, loops = Tensor(self.builder, value), tuple(loop for index in map.results for loop in index.dimensions)
        if len(set(loops)) < len(loops) or not all(index.is_linear and len(index.terms) < 2 for index in map.results):
            return self._gather(x, [self._place(index) for index in map.results])
        picked = [
            Picked(index.constant, self.bounds[min(index.dimensions)], index.terms[0][1])
            if index.terms
            else Picked(index.constant, 1)
            for index in map.results
        ]
        return Traced(movement.pick(x, picked).reshape([self.bounds[loop] for loop in loops]), loops)

    def _place(self, index: ir.AffineExpr) -> Traced | int:
        if index.dimension is not None:
            return index.dimension
        loops = tuple(index.dimensions)
        counters = dict(zip(loops, np.indices([int(self.bounds[loop]) for loop in loops], sparse=True), strict=True))
        places = index.evaluate([counters.get(loop) for loop in range(len(self.bounds))])
        return Traced(Tensor.of(self.builder, places, ir.I64), loops)

    def _gather(self, x: Tensor, places: Sequence[Traced | int]) -> Traced:
        """A place is an index, or else a loop. An axis is taken whole if a loop of its own runs along it."""
        whole, order = dict[int, int](), list(self.bounds)
        used = [loop for each in places for loop in ((each,) if isinstance(each, int) else each.loops)]
        for axis, loop in enumerate(places):
            if isinstance(loop, int) and used.count(loop) == 1 and self.bounds[loop] == x.shape[axis]:
                whole |= {axis: loop} if all(order.index(each) < order.index(loop) for each in whole.values()) else {}
        indexed = {axis: each for axis, each in enumerate(places) if axis not in whole}
        if not (indices := [self._counter(each) if isinstance(each, int) else each for each in indexed.values()]):
            return Traced(x, tuple(whole.values()))
        batch, loops = self._union(indices), tuple(loop for loop in order if loop in used)
        parts = [self.over(each, batch) for each in indices]
        starts = movement.stack(parts, len(batch)) if len(parts) > 1 else parts[0]
        offsets, axes = tuple(map(loops.index, whole.values())), tuple(indexed)
        numbers = GatherDimensions(offsets, axes, start_index_map=axes, index_vector_dim=len(batch)).attribute()
        sizes = dense([size if axis in whole else 1 for axis, size in enumerate(x.shape)])
        type = x.typed([self.bounds[loop] for loop in loops])
        gather = mhlo.GatherOp(x.value, starts.value, type, dimension_numbers=numbers, slice_sizes=sizes)
        return Traced(x.emit(gather), loops)
