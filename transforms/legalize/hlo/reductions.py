"""Lowers `reduce` and `reduce_window`."""

import functools
import math
from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays.geometry import WindowAxis
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import integers, window_of
from qfuse.dialects.hlo.scalars import compute_region
from qfuse.dialects.hlo.shapes import require
from qfuse.dialects.hlo.syntax import sole_combiner
from qfuse.dialects.linalg.builders import Body, elementwise, generic
from qfuse.dialects.linalg.layers import fold_windows
from qfuse.dialects.scf.builders import for_loop
from qfuse.dialects.shaped import Slice
from qfuse.dialects.tensor.builders import only_element, reshape
from qfuse.transforms.legalize.hlo.contractions import NarrowForm, narrow, pad_for
from qfuse.transforms.legalize.hlo.movement import extract


def _combine(op: ir.Operation, position: int, *arguments: Scalar) -> Scalar:
    """The totals come first, and then the elements."""
    return compute_region(op.regions[0], arguments, functools.partial(only_element, arguments[0].builder))[position]


def _initial(builder: ir.Builder, op: ir.Operation, shape: Sequence[int] = ()) -> list[ir.Value]:
    inits, sizes = op.operands[len(op.results) :], shape or op.results[0].shape
    return [elementwise(builder, [init], init.shaped.element, lambda init: init, sizes) for init in inits]


def _accumulating(op: ir.Operation, input: NarrowForm) -> Body:
    return lambda value, total: _combine(op, 0, total, input.element(value, total.type))


def reduce(builder: ir.Builder, op: mhlo.ReduceOp) -> list[ir.Value]:
    shape, reduced = op.operands[0].shape, integers(op, "dimensions")
    order = sorted(range(len(shape)), key=lambda axis: axis in reduced)
    if 0 in shape:
        return _initial(builder, op)
    if len(op.results) > 1:
        return _reduce_together(
            builder, op, [Tensor(builder, input).transpose(order) for input in op.operands[: len(op.results)]]
        )
    input, loops = narrow(builder, op.operands[0]), ir.dims(len(shape))
    source = input.stored, [loops[order.index(axis)] for axis in sorted(order)]
    init = _initial(builder, op)[0], loops[: len(shape) - len(reduced)]
    return [generic(builder, [source], init, _accumulating(op, input), len(shape))]


def _reduce_together(builder: ir.Builder, op: mhlo.ReduceOp, inputs: Sequence[Tensor]) -> list[ir.Value]:
    """A loop that takes one element of each row at a time, for results that depend on each other, as in an argmax."""
    shape = op.results[0].shape
    length = math.prod(inputs[0].shape[len(shape) :])
    rows, inits = [input.reshape((*shape, length)).value for input in inputs], _initial(builder, op)

    def step(inner: ir.Builder, counter: ir.Value, *totals: ir.Value) -> list[ir.Value]:
        column = Slice.box([*[0] * len(shape), counter], (*shape, 1))
        given = [*totals, *(reshape(inner, extract(inner, row, column), shape) for row in rows)]
        return [
            elementwise(inner, given, total.shaped.element, functools.partial(_combine, op, position), shape)
            for position, total in enumerate(totals)
        ]

    return list(for_loop(builder, 0, length, 1, inits, step))


def reduce_window(builder: ir.Builder, op: mhlo.ReduceWindowOp) -> ir.Value:
    require(op, len(op.results) == 1, "one input: several are unsupported")
    source, window = op.operands[0], window_of(op)
    taps, steps = ([getattr(each, name) for each in window if each.size != 1] for name in ("size", "stride"))
    is_extreme = isinstance(sole_combiner(op), mhlo.MaximumOp | mhlo.MinimumOp)
    if not (is_extreme and taps and ir.is_fixed(*taps) and math.prod(taps) > 2 * sum(taps) * math.prod(steps)):
        return _slide(builder, op, source, window)
    # The extreme of a large window is that of its rows' extremes.
    for axis in (axis for axis, each in enumerate(window) if each != WindowAxis(1)):
        source = _slide(
            builder, op, source, [each if own == axis else WindowAxis(1) for own, each in enumerate(window)]
        )
    return source


def _slide(builder: ir.Builder, op: mhlo.ReduceWindowOp, source: ir.Value, window: Sequence[WindowAxis]) -> ir.Value:
    init, shape = op.operands[1], [each.output_size(size) for each, size in zip(window, source.shape, strict=True)]
    # The narrow form can be padded only with its zero.
    if init.constant is not None and not init.constant and source.type.dtype.kind == "i" and 0 not in source.shape:
        input = narrow(builder, source)
        image = pad_for(builder, *input[:2], window)
    else:
        input, image = NarrowForm(source), pad_for(builder, source, init, window)
    return fold_windows(builder, image, window, _initial(builder, op, shape)[0], _accumulating(op, input))
