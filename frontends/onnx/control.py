"""ONNX's If, Loop and Scan."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from qfuse import ir
from qfuse.dialects.arrays import control, movement
from qfuse.dialects.arrays.tensor import NotConstant, Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.frontends.onnx.stages import Stages
from qfuse.frontends.traced import Operators

OPERATORS = Operators()
_MOST_UNROLLED = 1024


class Subgraph(NamedTuple):
    """`build` takes its inputs, and gives its outputs."""

    build: Callable[..., Sequence[Tensor]]
    output_count: int
    # For a loop's body: whether it hands on the condition that it is given.
    goes_on: bool


@OPERATORS.of("If")
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph, stages: Stages) -> Sequence[Tensor]:
    """A branch that is not taken need not even fit the shapes, so one that a setting chooses is compiled alone."""
    known, decision = condition.reshape([]).value.known, NotConstant(condition, "condition")
    is_setting = condition.constant is None and stages.may_end_at(condition) and stages.is_setting(condition)
    if is_setting and stages.are_run:
        raise decision
    if known is not None:
        taken = ir.typical(ir.integer(known.item()))
        ir.agree(ir.integer(known.item()), taken)
        return (then_branch if taken else else_branch).build()
    try:
        return control.branch(condition, then_branch.build, else_branch.build)
    except ir.Error as error:
        if is_setting or (isinstance(error, control.UnequalShapes) and stages.may_end_at(condition)):
            raise decision from None
        raise


@OPERATORS.of("Loop")
def loop(*inputs: Tensor | None, body: Subgraph, stages: Stages) -> Sequence[Tensor]:
    (limit, condition), carried = inputs[:2], list(filter(None, inputs[2:]))
    if not (near := limit or condition) or len(carried) < len(inputs) - 2:
        raise ir.Error("unsupported loop without an end, or without a value to start from", stages.location)
    most = limit.reshape([]) if limit else near.like(ir.I64.limits[1], ir.I64)
    truth = near.like(True, ir.I1)
    start = condition or truth

    def is_running(trip: Tensor, going: Tensor, *_: Tensor) -> Tensor:
        return trip.compare("LT", most).apply(mhlo.AndOp, going.reshape([]))

    def step(trip: Tensor, going: Tensor, *values: Tensor) -> Sequence[Tensor]:
        going_on, *results = body.build(trip, going, *values)
        return trip + 1, going_on.reshape(going.shape) if condition else going, *results[: len(values)]

    def to_the_end() -> Sequence[Tensor]:
        return control.repeat([most.like(0), start, *carried], is_running, step)

    def as_a_loop() -> Sequence[Tensor]:
        if body.output_count <= 1 + len(carried):
            return to_the_end()[2:]
        # Rows are stacked, so their number must be known. A loop that may end early runs once just to count them.
        count, _ = stages.count(most.maximum(0) if never_breaks() else to_the_end()[0])
        trips = movement.iota(near, [count], 0, ir.I64)
        return control.scan([trips], carried, lambda *x: body.build(x[-1], truth.reshape(start.shape), *x[:-1])[1:])

    def never_breaks() -> bool:
        return not condition or (body.goes_on and bool(condition.known("cond").all()))

    try:
        return as_a_loop()
    except (control.UnequalShapes, NotConstant) as error:
        if (isinstance(error, NotConstant) and stages.may_end_at(error.tensor)) or not never_breaks():
            raise
        # Shapes differ from trip to trip, so each trip needs code of its own.
        if not 0 < (count := int(most.known("trip count"))) <= _MOST_UNROLLED:
            raise
    rows = []
    for trip in range(count):
        results = body.build(most.like(trip), start, *carried, trip=trip)[1:]
        carried = list(results[: len(carried)])
        rows.append(results[len(carried) :])
    return [*carried, *(movement.stack(stack, 0) for stack in zip(*rows, strict=True))]


@OPERATORS.of("Scan")
def scan(
    *inputs: Tensor | None,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    operator_set: int,
    stages: Stages,
) -> Sequence[Tensor]:
    given, state = list(filter(None, inputs)), len(inputs) - num_scan_inputs
    if operator_set < 9 or not 0 <= state < len(given) == len(inputs):
        raise ir.Error(f"unsupported scan of {num_scan_inputs} inputs in operator set {operator_set}", stages.location)

    def each_with(tensors: Sequence[Tensor], *lists: Sequence[int]) -> Iterable[tuple[Any, ...]]:
        counted = functools.partial(given[0].counted, count=len(tensors), what="axes and directions")
        return zip(tensors, *(counted(each or [0] * len(tensors)) for each in lists), strict=True)

    rows = [
        movement.reverse(movement.move_axis(x, axis, 0), [0] * bool(backward))
        for x, axis, backward in each_with(given[state:], scan_input_axes, scan_input_directions)
    ]
    results = control.scan(rows, given[:state], body.build)
    return results[:state] + [
        movement.move_axis(movement.reverse(x, [0] * bool(backward)), 0, axis)
        for x, axis, backward in each_with(results[state:], scan_output_axes, scan_output_directions)
    ]
