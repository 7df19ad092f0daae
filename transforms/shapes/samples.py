"""Tiles a function along its batch: it becomes a function of one sample, which runs once for each.

That is right if no sample affects another. The proof is that each tensor whose shape has the batch holds the samples
one after another, and that each op keeps them so.

The gain is that all code is as for one sample, and that the arena does not grow with the batch. The cost is that each
sample reads all weights again. So it is done where a sample uses each weight many times, as in a convolution, and
otherwise only for very small batches.
"""

import math

from qfuse import ir
from qfuse.dialects.func import interface
from qfuse.dialects.kernel import convention
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.linalg.structure import loop_bounds, shape_of
from qfuse.dialects.scf import ops_gen as scf
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.ir.sizes import names_in, substitute

# A sample must use each weight about this often, or else reading the weights takes as long as multiplying by them.
_USES_OF_A_WEIGHT = 48
# What other free sizes are taken to be for that. Short inputs lose most where they do not share the weights.
_SHORT = 32
_FEW_SAMPLES = 2
_KEEP_SAMPLES = (tensor.EmptyOp, tensor.CollapseShapeOp, tensor.ExpandShapeOp, scf.ForOp, scf.YieldOp, scf.IfOp)


def tile_samples(function: ir.Operation, few: bool) -> None:
    block = function.regions[0].block
    ports = [*block.arguments, *block.terminator.operands]
    batch = next(iter(shape_of(ports[0])), None) if ports else None
    if not isinstance(batch, ir.FreeSize) or not batch.name or convention.state_of(function):  # type: ignore[arg-type]
        return
    proof = _Proof(batch)
    if all(shape_of(value)[:1] == (batch,) for value in ports) and all(map(proof.holds_for, function.walk())):
        if _uses_of_a_weight(function, batch.name) < _USES_OF_A_WEIGHT:
            if not (few and len(batch.unknowns.typical) == 1 and ir.at_most(batch, _FEW_SAMPLES)):
                return
            function.attributes[interface.BETTER_TOGETHER] = ir.UNIT
        ir.bind(function, {batch.name: 1}, keep_unknowns=True)
        function.attributes[interface.SAMPLES] = ir.IntegerAttr(batch, ir.INDEX)


def _uses_of_a_weight(function: ir.Operation, batch: str) -> float:
    products = weights = 0
    for op in function.walk():
        if isinstance(op, linalg.GenericOp) and "reduction" in op.iterator_types:
            count = math.prod(loop_bounds(op.indexing_maps, list(map(shape_of, op.operands))))
            if sizes := [value.constant.size for value in op.inputs if value.constant is not None]:
                products += substitute(count, dict.fromkeys(names_in(count), _SHORT) | {batch: 1})
                weights += sum(sizes)
    return products / weights if weights else math.inf


def _numbers_in_maps(op: ir.Operation) -> list[int]:
    indices = [index for map in op.indexing_maps for index in map.results] if isinstance(op, linalg.GenericOp) else []
    return [n for index in indices for n in (index.constant, *(factor for _, factor in index.terms))]


class _Proof:
    def __init__(self, batch: ir.FreeSize) -> None:
        self._batch = batch

    def _mentions(self, *sizes: object) -> bool:
        return self._batch.name in names_in(*sizes)

    def _axis(self, value: ir.Value) -> int | None:
        """The axis that has the samples, if any has."""
        return next((axis for axis, size in enumerate(shape_of(value)) if self._mentions(size)), None)

    def _holds_samples_in_turn(self, value: ir.Value) -> bool:
        if (axis := self._axis(value)) is None:
            return not self._mentions(*(() if value.constant is not None or value.known is None else value.known.flat))
        size, shape = value.shape[axis], value.shape
        is_multiple = substitute(size, {str(self._batch.name): 1}) * self._batch == size
        return is_multiple and set(shape[:axis]) <= {1} and not self._mentions(*shape[axis + 1 :])

    def holds_for(self, op: ir.Operation) -> bool:
        values = (*op.operands, *op.results)
        numbers = [n for each in op.attributes.values() if isinstance(each, ir.DenseArray) for n in each.values]
        if not all(map(self._holds_samples_in_turn, values)):
            return False
        if all(self._axis(value) is None for value in values):
            return not self._mentions(*numbers, *_numbers_in_maps(op))
        if isinstance(op, linalg.GenericOp):
            return not self._mentions(*_numbers_in_maps(op)) and self._has_a_loop_over_samples(op)
        if isinstance(op, tensor.PadOp | tensor.ExtractSliceOp | tensor.InsertSliceOp):
            return self._takes_all_samples(op, numbers)
        # A loop nest answers for what its body reads.
        if isinstance(op, tensor.ExtractOp) and isinstance(nest := op.parent_op, linalg.GenericOp):
            return self._axis(nest.operands[-1]) is not None
        return isinstance(op, _KEEP_SAMPLES) or op.name == "func.return"

    def _takes_all_samples(self, op: ir.Operation, numbers: list[int]) -> bool:
        """Of a pad or a slice. One that has as many samples as its operand cannot have shifted them."""
        source, result = op.operands[0], op.results[0]
        axis = self._axis(source)
        if axis is None or len(source.shape) != len(result.shape) or source.shape[axis] != result.shape[axis]:
            return False
        steps = getattr(op, "static_strides", None)
        once = sum(map(self._mentions, numbers)) == (steps is not None)
        return once and (steps is None or steps[axis] == 1)

    def _has_a_loop_over_samples(self, op: linalg.GenericOp) -> bool:
        """One parallel loop picks the sample of each operand, and decides nothing else."""
        if len(op.results) != 1 or (axis := self._axis(op.results[0])) is None:
            return False
        loop, size = op.indexing_maps[-1].results[axis].dimension, op.results[0].shape[axis]

        def is_in_step(value: ir.Value, follows: list[bool]) -> bool:
            own = self._axis(value)
            alone = [position for position, is_loop in enumerate(follows) if is_loop] == [own] * (own is not None)
            return alone and (own is None or value.shape[own] == size)

        for operand, map in zip(op.operands, op.indexing_maps, strict=True):
            if any(loop in i.dimensions and i.dimension != loop for i in map.results):
                return False
            if not is_in_step(operand, [index.dimension == loop for index in map.results]):
                return False
        counters = {inner.result for inner in op.walk() if isinstance(inner, linalg.IndexOp) and inner.dim == loop}
        reads = [inner for inner in op.walk() if isinstance(inner, tensor.ExtractOp)]
        only_indexes = all(user in reads for counter in counters for user in counter.users)
        return only_indexes and all(is_in_step(read.tensor, [i in counters for i in read.indices]) for read in reads)
