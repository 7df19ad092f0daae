"""What the tfl ops mean: their definitions, computed on NumPy arrays."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.semantics import constant
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.picked import Picked
from qfuse.dialects.semantics import Frame, Semantics
from qfuse.dialects.tfl import definitions
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.fixed_point import Multiplier
from qfuse.dialects.tfl.formats import Format
from qfuse.dialects.tfl.tensors import Factor, Fold, Formula, Step, Tensor, neutral
from qfuse.dialects.windows import Window, convolve

SEMANTICS = Semantics()
SEMANTICS.of(tfl.PseudoConstOp)(constant)

# A maximum or a minimum passes over NaN.
_FOLDS: dict[Fold, np.ufunc] = {"sum": np.add, "product": np.multiply, "max": np.fmax, "min": np.fmin}


@SEMANTICS.with_frame(*definitions.DEFINITIONS)
def evaluate(frame: Frame, op: ir.Operation, *operands: ir.Array) -> list[ir.Array]:
    pairs = zip(op.operands, operands, strict=True)
    given = [(Format(value.shaped.element).hold(array), value.known) for value, array in pairs]
    results = definitions.apply(op, Arrays(frame, op.location), given)
    return [result.content.astype(np.int16) + 128 if result.format.offset else result.content for result in results]


def _centred(x: Tensor) -> Any:
    return x.content if x.format.is_float else x.content.astype(np.int64) - x.format.zero_point


class Arrays:
    """The engine whose contents are NumPy arrays. It traces a formula once, and runs it on whole arrays."""

    def __init__(self, frame: Frame, location: ir.Location) -> None:
        self._frame, self._location = frame, location

    def constant(self, type: ir.TensorType, array: ir.Array) -> Any:
        return array

    def reshape(self, type: ir.TensorType, x: Tensor) -> Any:
        return x.content.reshape(type.shape)

    def transpose(self, type: ir.TensorType, x: Tensor, order: Sequence[int]) -> Any:
        return x.content.transpose(order)

    def slice(self, type: ir.TensorType, x: Tensor, ranges: Sequence[Picked]) -> Any:
        return x.content[np.ix_(*(part.indices for part in ranges))]

    def pad(self, type: ir.TensorType, x: Tensor, amounts: Sequence[Sequence[int]], fill: float) -> Any:
        return np.pad(x.content, np.array(amounts), constant_values=fill)

    def concatenate(self, type: ir.TensorType, parts: Sequence[Tensor], axis: int) -> Any:
        return np.concatenate([part.content for part in parts], axis)

    def map(self, type: ir.TensorType, formula: Formula, operands: Sequence[Tensor], reads: Sequence[Tensor]) -> Any:
        block = ir.Block([*(x.format.held for x in operands), *(ir.TensorType(x.shape, x.format.held) for x in reads)])
        builder = ir.Builder(block, location=self._location)
        builder.add(linalg.YieldOp([formula(*(Scalar(builder, argument) for argument in block.arguments)).value]))
        self._frame.loop_indices = np.indices(type.shape, sparse=True)
        (result,) = self._frame.run(block, [np.asarray(x.content) for x in (*operands, *reads)])
        return np.broadcast_to(result, type.shape)

    def fold(
        self,
        type: ir.TensorType,
        fold: Fold,
        axes: Sequence[int],
        term: Formula,
        operands: Sequence[Tensor],
        reads: Sequence[Tensor],
    ) -> Any:
        terms = self.map(replace(type, shape=operands[0].shape), term, operands, reads)
        return self._fold(type, fold, terms, axes)

    def pool(self, type: ir.TensorType, fold: Fold, x: Tensor, window: Window) -> Any:
        return self._fold(type, fold, window.view(x.content, neutral(fold, type.element)), (4, 5))

    def _fold(self, type: ir.TensorType, fold: Fold, terms: ir.Array, axes: Sequence[int]) -> Any:
        if ir.has_free_sizes(terms):
            return np.asarray(_FOLDS[fold].reduce(terms, tuple(axes)), object).reshape(type.shape)
        wide = np.float64 if type.dtype.kind == "f" else np.int64
        total = _FOLDS[fold].reduce(terms, tuple(axes), wide, initial=neutral(fold, type.element))
        return np.asarray(total).astype(type.dtype).reshape(type.shape)

    def convolve(
        self, type: ir.TensorType, x: Tensor, filter: Tensor, bias: Tensor, window: Window, depthwise: bool
    ) -> Any:
        weights = _centred(filter).transpose(3, 1, 2, 0) if depthwise else _centred(filter)
        return (convolve(window, _centred(x), weights, x.shape[3] // weights.shape[3]) + bias.content).astype(
            type.dtype
        )

    def contract(self, type: ir.TensorType, lhs: Factor, rhs: Factor, bias: Tensor) -> Any:
        factors = [part for x, loops in (lhs, rhs) for part in (_centred(x).astype(np.float64), list(loops))]
        sums = np.einsum(*factors, list(range(type.rank)), optimize=True)
        return ((sums if type.dtype.kind == "f" else sums.astype(np.int64)) + bias.content).astype(type.dtype)

    def rescale(
        self, type: ir.TensorType, sums: Tensor, multiplier: Multiplier, zero_point: int, limits: tuple[int, int]
    ) -> Any:
        stored = (multiplier.on_array(np.asarray(sums.content)) + zero_point).astype(np.int32)
        return np.asarray(stored.clip(*limits), type.dtype)

    def scan(self, type: ir.TensorType, step: Step, rows: Tensor, carried: Sequence[Tensor]) -> Sequence[Any]:
        stacked = np.empty(type.shape, type.dtype)
        for index, content in enumerate(rows.content):
            row, carried = step(Tensor(rows.shape[1:], rows.format, self, content), *carried)
            stacked[index] = row.content
        return [stacked, *(each.content for each in carried)]
