"""Branches and loops whose bodies are Python functions on tensors. A body may use any tensor from outside."""

import operator
from collections.abc import Callable, Sequence

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar, as_value
from qfuse.dialects.arrays.tensor import Tensor, TensorT
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.scf import ops_gen as scf
from qfuse.dialects.shaped import Slice
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import empty

Tensors = Sequence[Tensor]


class UnequalShapes(ir.Error):
    """The shape of a result depends on which way the program goes."""


def _discard(region: ir.Region) -> None:
    """Its ops no longer count as users of the values outside, which a caller may go on with after an error."""
    ir.Operation.create(regions=[region]).erase()


def fill(builder: ir.Builder, block: ir.Block, body: Callable[[], ir.Operation]) -> ir.Region:
    """All tensors share one builder, which points into the block while `body` runs. That gives the terminator."""
    try:
        with builder.within(block):
            builder.add(body())
    except ir.Error:
        _discard(ir.Region(block))
        raise
    return ir.Region(block)


def _values(tensors: Tensors) -> list[ir.Value]:
    return [each.value for each in tensors]


def _tensors(near: Tensor, values: Sequence[ir.Value]) -> list[Tensor]:
    return [Tensor(near.builder, value) for value in values]


def _holding(like: Sequence[TensorT], values: Sequence[ir.Value]) -> list[TensorT]:
    return [each.holding(value) for each, value in zip(like, values, strict=True)]


def _alike(
    near: Tensor, new: Tensors, old: Sequence[ir.Value], what: str, same: Callable[[int, int], bool] = ir.agree
) -> list[ir.Value]:
    """The values of `new` in the types of `old`."""
    pairs = list(zip(near.counted(new, len(old), what), old, strict=True))
    for one, other in pairs:
        if one.rank != len(other.shape) or not all(map(same, one.shape, other.shape)):
            message = f"unsupported {what} whose shapes differ: {list(other.shape)} and {list(one.shape)}"
            raise UnequalShapes(message, near.builder.location)
    return [one.like(one, other.shaped.element).reshape(other.shape).value for one, other in pairs]


def for_scalars(near: Tensor) -> ir.Builder:
    """A builder at the same place that folds nothing, for code on single numbers."""
    return ir.Builder(near.builder.block, near.builder.anchor, near.builder.location)


def branch(condition: Tensor, then: Callable[[], Tensors], otherwise: Callable[[], Tensors]) -> list[Tensor]:
    first = fill(condition.builder, ir.Block(), lambda: mhlo.ReturnOp(_values(then())))
    results, chosen = first.block.terminator.operands, condition.like(condition, ir.I1).reshape([])

    def other_results() -> ir.Operation:
        return mhlo.ReturnOp(_alike(condition, otherwise(), results, "results", operator.eq))

    try:
        second = fill(condition.builder, ir.Block(), other_results)
    except ir.Error:
        _discard(first)
        raise
    op = mhlo.IfOp(chosen.value, ir.types_of(results), true_branch=first, false_branch=second)
    return _tensors(condition, condition.builder.add(op).results)


def repeat(carried: Tensors, condition: Callable[..., Tensor], step: Callable[..., Tensors]) -> list[Tensor]:
    """While `condition(*carried)` holds, `step(*carried)` gives the next carried tensors."""
    near, inits = carried[0], _values(carried)
    test, body = (ir.Block(ir.types_of(inits)) for _ in range(2))

    def next_values() -> ir.Operation:
        return mhlo.ReturnOp(_alike(near, step(*_tensors(near, body.arguments)), inits, "carried values"))

    stepping = fill(near.builder, body, next_values)
    testing = fill(near.builder, test, lambda: mhlo.ReturnOp([condition(*_tensors(near, test.arguments)).value]))
    return _tensors(
        near, near.builder.add(mhlo.WhileOp(inits, ir.types_of(inits), cond=testing, body=stepping)).results
    )


def _row(counter: ir.Value, shape: Sequence[int]) -> Slice:
    return Slice([counter, *[0] * (len(shape) - 1)], shape, [1] * len(shape))


def scan(
    inputs: Sequence[TensorT],
    carried: Sequence[TensorT],
    step: Callable[..., Sequence[TensorT]],
    backward: bool = False,
) -> list[TensorT]:
    """Runs `step(*carried, *rows)` for each index along the first axis of the inputs, which rows lack.

    It gives the next carried tensors, and then rows. The results are the last carried tensors, and those rows stacked.
    """
    near, builder, inits = inputs[0], inputs[0].builder, _values(carried)
    count = near.of_rank(1).shape[0]
    if not all(ir.agree(each.of_rank(1).shape[0], count) for each in inputs):
        raise near.error(f"cannot step through tensors of the shapes {[list(each.shape) for each in inputs]} together")
    if count == 1:
        results = list(step(*carried, *(each.reshape(each.shape[1:]) for each in inputs)))
        return [*results[: len(inits)], *(row.reshape([1, *row.shape]) for row in results[len(inits) :])]
    lower, upper, stride = (as_value(builder, bound) for bound in (0, count, 1))
    block, results = ir.Block([ir.INDEX, *ir.types_of(inits)]), []

    def row_of(x: TensorT, place: ir.Value) -> TensorT:
        type = x.typed([1, *x.shape[1:]])
        row = x.emit(tensor.ExtractSliceOp(x.value, result_type=type, **_row(place, type.shape).arguments()))
        return row.reshape(x.shape[1:])

    def body() -> ir.Operation:
        place, *before = block.arguments
        place = (-1 - Scalar(for_scalars(near), place) + count).value if backward else place
        results.extend(step(*_holding(carried, before), *(row_of(each, place) for each in inputs)))
        after = _alike(near, results[: len(inits)], inits, "carried values")
        for row in (each.reshape([1, *each.shape]) for each in results[len(inits) :]):
            joined = block.add_argument(row.typed([count, *row.shape[1:]]))
            after.append(builder.value(tensor.InsertSliceOp(row.value, joined, **_row(place, row.shape).arguments())))
        return scf.YieldOp(after)

    region = fill(builder, block, body)
    inits += [empty(builder, [count, *row.shape], row.element) for row in results[len(inits) :]]
    return _holding(
        results, builder.add(scf.ForOp(lower, upper, stride, inits, ir.types_of(inits), body=region)).results
    )
