"""Tensors from formulas on their elements, and loops over an axis. These build linalg and scf ops at once."""

from collections.abc import Callable, Sequence

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar, as_value
from qfuse.dialects.arrays.movement import replaced
from qfuse.dialects.arrays.tensor import TensorT
from qfuse.dialects.linalg import builders
from qfuse.dialects.scf import ops_gen as scf
from qfuse.dialects.shaped import Slice, broadcast_shapes
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import empty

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


def scan(
    x: TensorT,
    step: Callable[..., tuple[TensorT, Sequence[TensorT]]],
    carried: Sequence[TensorT],
    axis: int = 0,
    reverse: bool = False,
) -> list[TensorT]:
    """Runs `step(row, *carried)`, which gives a row and the next carried tensors, along an axis that rows keep.

    The results are the joined rows, and then the last carried tensors. A step may use any tensor from outside.
    """
    builder, length = x.builder, x.shape[axis]
    if length == 1:
        row, following = step(x, *carried)
        return [row, *following]
    body = ir.Block([ir.INDEX, *(each.value.type for each in carried)])
    counter, *current = body.arguments

    def box(shape: Sequence[int]) -> Slice:
        return Slice([place if each == axis else 0 for each in range(len(shape))], shape, [1] * len(shape))

    with builder.within(body):
        place = (-1 - Scalar(builder, counter) + length).value if reverse else counter
        type = x.typed(replaced(x.shape, axis, 1))
        given = x.emit(tensor.ExtractSliceOp(x.value, result_type=type, **box(type.shape).arguments()))
        row, following = step(given, *(each.holding(value) for each, value in zip(carried, current, strict=True)))
        rows = body.add_argument(row.typed(replaced(row.shape, axis, length)))
        put = builder.value(tensor.InsertSliceOp(row.value, rows, **box(row.shape).arguments()))
        builder.add(scf.YieldOp([*(each.value for each in following), put]))
    inits = [*(each.value for each in carried), empty(builder, rows.shape, row.element)]
    start, stop, stride = (as_value(builder, bound) for bound in (0, length, 1))
    loop = builder.add(scf.ForOp(start, stop, stride, inits, [each.type for each in inits], body=ir.Region(body)))
    *last, joined = loop.results
    return [row.holding(joined), *(each.holding(value) for each, value in zip(carried, last, strict=True))]
