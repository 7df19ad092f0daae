"""The tracing tensor, with its elements moved by TOSA ops."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays.tensor import Operand, Tensor
from qfuse.dialects.linalg import movement
from qfuse.dialects.picked import Picked
from qfuse.dialects.tosa import builders
from qfuse.dialects.tosa import ops_gen as tosa


class TosaTensor(Tensor):
    """What TOSA lacks, a broadcast and a step, is linalg. A first axis that only moves whole may be dynamic."""

    def typed(self, shape: Sequence[int], element: ir.Type | None = None) -> ir.TensorType:
        checked = super().typed([1 if size == ir.DYNAMIC else size for size in shape], element)
        return ir.TensorType(tuple(shape), checked.element)

    def operator(self, op: Callable[..., ir.Operation], *others: ir.Value | Sequence[int], **attrs: Any) -> Self:
        return self.holding(builders.apply(self.builder, op, self.value, *others, **attrs))

    def vector(self, numbers: Any, element: ir.Type | None = None) -> ir.Value:
        """A constant operand, such as a zero point."""
        return builders.constant(self.builder, np.atleast_1d(numbers), element or self.element)

    def reshape_op(self, type: ir.TensorType) -> Self:
        return self.holding(builders.reshape(self.builder, self.value, type.shape))

    def transpose_op(self, type: ir.TensorType, order: Sequence[int]) -> Self:
        moved = [axis for axis in order if self.shape[axis] != 1]
        return self.reshape(type.shape) if moved == sorted(moved) else self.operator(tosa.TransposeOp, perms=(*order,))

    def broadcast_op(self, type: ir.TensorType, axes: Sequence[int]) -> Self:
        return self.holding(movement.rearrange(self.builder, self.value, type.shape, axes))

    def reverse_op(self, type: ir.TensorType, axes: Sequence[int]) -> Self:
        return functools.reduce(lambda x, axis: x.operator(tosa.ReverseOp, axis=axis), axes, self)

    def slice_op(self, type: ir.TensorType, rising: Sequence[Picked]) -> Self:
        starts, spans = zip(*((part.start, (part.length - 1) * part.step + 1) for part in rising), strict=True)
        box = self if spans == self.shape else self.operator(tosa.SliceOp, starts, spans)
        indices = [loop * part.step for loop, part in zip(ir.dims(self.rank), rising, strict=True)]
        return box if spans == type.shape else box.holding(movement.copy(box.builder, (box.value, indices), type.shape))

    def pad_op(self, type: ir.TensorType, pads: Sequence[tuple[int, int]], fill: Operand) -> Self:
        return self.operator(tosa.PadOp, [amount for pair in pads for amount in pair], self.vector(fill))

    def concatenate_op(self, type: ir.TensorType, parts: Sequence[ir.Value], axis: int) -> Self:
        return self.emit(tosa.ConcatOp(parts, type, axis=axis))
