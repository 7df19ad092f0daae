"""Tensors from formulas on their elements. They are linalg ops at once."""

from collections.abc import Callable, Sequence

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays.tensor import TensorT
from qfuse.dialects.linalg import builders
from qfuse.dialects.shaped import broadcast_shapes

# It takes an element of each operand, and then each whole tensor that it `reads` with `at`.
Formula = Callable[..., Scalar]


def elementwise(
    element: ir.Type, formula: Formula, *operands: TensorT, reads: Sequence[TensorT] = (), shape: Sequence[int] = ()
) -> TensorT:
    """Applies a formula to the operands' elements, broadcast to each other and to `shape`."""
    first, shapes = (*operands, *reads)[0], [each.shape for each in operands]
    if (common := broadcast_shapes(shape, *shapes)) is None:
        raise first.error(f"the shapes {' and '.join(str(list(each)) for each in shapes)} do not broadcast")

    def body(*elements: Scalar) -> Scalar:
        return formula(*elements[:-1], *(elements[-1].like(each.value) for each in reads))

    inputs = (builders.broadcast(each.value, common) for each in operands)
    return first.derive(common, element, lambda _: builders.generate(first.builder, common, element, body, *inputs))
