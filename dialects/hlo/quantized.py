"""Spells an `mhlo` op on quantized types in ops on plain numbers.

Sums of products, additions, pools and ops that only choose or move elements stay in integers. Any other op is the
specification's dequantize, compute, quantize.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.intervals import Range
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import ConvDimensions, DotDimensions, integers
from qfuse.dialects.hlo.checks import data_operands
from qfuse.dialects.hlo.ranges import LARGE_SUM, most_terms, range_of, sum_peak
from qfuse.dialects.hlo.requantization import (
    Scaled,
    cast,
    integer_for,
    peak_of,
    requantize,
    rescale,
    saturated_sum,
    scales_of,
)
from qfuse.dialects.hlo.shapes import is_elementwise
from qfuse.dialects.hlo.syntax import sole_combiner
from qfuse.dialects.hlo.trace import combining, rebuild, repeated
from qfuse.dialects.quant.semantics import centred

# A weighted sum keeps this many bits in all, of which at least this many must be fractional.
_SUM_BITS, _FEWEST_FRACTION_BITS = 30, 16
# A result's scale is the product of the operands' if it is this close: each of the three was rounded to float32.
_PRODUCT_TOLERANCE = 2**-22


def type_of(value: ir.Value) -> ir.QuantizedType | None:
    element = ir.element_type(value.type)
    return element if isinstance(element, ir.QuantizedType) else None


def _on(builder: ir.Builder, op: ir.Operation, operands: Sequence[Tensor], element: ir.Type) -> Tensor:
    return rebuild(builder, op, [each.value for each in operands], [op.results[0].shaped.with_element(element)])[0]


def through_floats(builder: ir.Builder, op: ir.Operation) -> Tensor:
    def real_type(value: ir.Value) -> ir.Type:
        return quantized.expressed if (quantized := type_of(value)) else value.shaped.element

    operands = [cast(Tensor(builder, value), real_type(value)) for value in op.operands]
    return cast(_on(builder, op, operands, real_type(op.results[0])), op.results[0].shaped.element)


def _convert(builder: ir.Builder, op: ir.Operation) -> Tensor:
    return cast(Tensor(builder, op.operands[0]), op.results[0].shaped.element)


def channel_of(op: ir.Operation, axis: int) -> int | None:
    """The dimension of the result that this one of the weights becomes, unless sums run along it."""
    if isinstance(op, mhlo.ConvolutionOp):
        numbers = ConvDimensions.of(op)
        return numbers.output[-1] if axis == numbers.kernel[-1] else None
    batching, free, _ = DotDimensions.of(op).split(1, op.operands[1].shaped.rank)
    rank = op.results[0].shaped.rank
    return dict(zip(batching + free, [*range(len(batching)), *range(rank - len(free), rank)], strict=True)).get(axis)


def _contract(builder: ir.Builder, op: ir.Operation) -> Tensor | None:
    input, weights, output = map(type_of, (*op.operands, *op.results))
    if not (input and weights and output) or input.axis is not None:
        return None
    axis = None if weights.axis is None else channel_of(op, weights.axis)
    peak = sum_peak(op, peak_of(input), peak_of(weights))
    if (axis is None and weights.axis is not None) or peak >= 2**62:
        return None
    wide, factors = integer_for(Range(0, peak)), [Scaled.of(Tensor(builder, value)) for value in op.operands]
    stored = op.operands[1].constant if peak >= LARGE_SUM else None
    known = None if stored is None else centred(ir.compact(stored), weights)
    if known is not None and sum_peak(op, peak_of(input), known) < 2**31:
        operands = [factors[0].centred(ir.I32), repeated(builder, known, op.operands[1].shape, ir.I32)]
    else:
        operands = [factor.centred(wide) for factor in factors]
    sums = _on(builder, op, operands, operands[0].element)
    scales, wanted = factors[0].scales * factors[1].scales, scales_of(output, sums)
    if axis == output.axis and np.allclose(scales, wanted, _PRODUCT_TOLERANCE, 0):
        scales = wanted
    return requantize(Scaled(sums, scales, np.array([0]), axis, peak), output)


def _add(builder: ir.Builder, op: ir.Operation) -> Tensor | None:
    """Adds or subtracts. Each operand is multiplied by a fixed-point weight, and the sum is rounded once."""
    output, terms = type_of(op.results[0]), [Scaled.of(Tensor(builder, value)) for value in op.operands]
    assert output
    weights = [found for term in terms if (found := term.ratios(output))]
    if len(weights) < len(terms):
        return None
    if isinstance(op, mhlo.AddOp) and all((ratios == 1).all() for ratios, _ in weights):
        return saturated_sum(terms, output)
    peak = sum(term.peak * ratios.max() for term, (ratios, _) in zip(terms, weights, strict=True))
    bits = min(_SUM_BITS - math.frexp(peak)[1], _SUM_BITS)
    if bits < _FEWEST_FRACTION_BITS or max(term.peak for term in terms) > 255 or not op.results[0].shape:
        return None
    lhs, rhs = (
        (steps := term.centred(ir.I32)) * steps.spread(np.rint(ratios * 2**bits), axis)
        for term, (ratios, axis) in zip(terms, weights, strict=True)
    )
    return rescale(lhs + rhs if isinstance(op, mhlo.AddOp) else lhs - rhs, np.array([2.0**-bits]), None, output)


def _keeps_scales(op: ir.Operation, input: ir.QuantizedType, output: ir.QuantizedType) -> bool:
    """Whether a change of shape leaves every element under the scale and zero point that it had."""
    if input.axis is None or output.axis is None or replace(input, axis=output.axis) != output:
        return False
    if isinstance(op, mhlo.ReshapeOp):
        before, after = op.operand.shape[: input.axis + 1], op.result.shape[: output.axis + 1]
        return before[-1:] == after[-1:] and math.prod(before) == math.prod(after)
    moves = [
        *enumerate(integers(op, "broadcast_dimensions")),
        *(m[::-1] for m in enumerate(integers(op, "permutation"))),
    ]
    return (input.axis, output.axis) in moves


def _choose(builder: ir.Builder, op: ir.Operation) -> Tensor | None:
    """Requantizing keeps order, so it may come before an op that picks among elements."""
    output, data, shape = type_of(op.results[0]), data_operands(op), op.results[0].shape
    inputs = [type for value in data if (type := type_of(value))]
    assert output
    if _keeps_scales(op, inputs[0], output):
        return _on(builder, op, [Tensor(builder, data[0]).stored], output.storage).bitcast(output)
    if not is_elementwise(op) and any(type.axis is not None for type in (*inputs, output)):
        return None

    def prepared(tensor: Tensor) -> Tensor:
        if tensor.value not in data:
            return tensor
        return cast(tensor.broadcast_to(shape) if is_elementwise(op) and not tensor.shape else tensor, output).stored

    operands = [prepared(Tensor(builder, value)) for value in op.operands]
    return _on(builder, op, operands, output.storage).bitcast(output)


def simple_reduction(op: ir.Operation) -> mhlo.AddOp | mhlo.MaximumOp | mhlo.MinimumOp | None:
    """The combiner of a quantized reduction that can run on the stored integers. Others run their body as it is."""
    combiner, type = sole_combiner(op), type_of(op.results[0])
    if not type or type.axis is not None or not isinstance(combiner, mhlo.AddOp | mhlo.MaximumOp | mhlo.MinimumOp):
        return None
    if isinstance(combiner, mhlo.AddOp):
        input, zero = op.operands[0].shape, Range(*type.zero_points * 2)
        reduced = integers(op, "window_dimensions") or [input[axis] for axis in integers(op, "dimensions")]
        peak = max(range_of(value).minus(zero).peak for value in op.operands)
        peak *= most_terms(math.prod(reduced) + 1, peak)
        if peak >= 2**31 or not zero.plus(Range(-peak, peak)).within(type.limits):
            return None
    return combiner


def _reduce(builder: ir.Builder, op: ir.Operation) -> Tensor:
    combiner, output = simple_reduction(op), type_of(op.results[0])
    assert combiner and output
    steps, adds = [Scaled.of(Tensor(builder, value)) for value in op.operands], isinstance(combiner, mhlo.AddOp)
    operands = [each.centred(ir.I32) if adds else each.stored for each in steps]
    element = operands[0].element
    body = combining(builder, type(combiner), element)
    new = op.create(
        [each.value for each in operands], [op.results[0].shaped.with_element(element)], op.attributes, [body]
    )
    total = operands[0].emit(new)
    return (
        (total + output.zero_points[0] if adds and any(output.zero_points) else total)
        .to(output.storage)
        .bitcast(output)
    )


_CHOOSING = (
    *(mhlo.MaximumOp, mhlo.MinimumOp, mhlo.ClampOp, mhlo.SelectOp, mhlo.ConcatenateOp, mhlo.PadOp, mhlo.GatherOp),
    *(mhlo.ReshapeOp, mhlo.TransposeOp, mhlo.BroadcastInDimOp, mhlo.ReverseOp, mhlo.SliceOp),
    *(mhlo.DynamicSliceOp, mhlo.DynamicUpdateSliceOp),
)
_IN_INTEGERS: dict[type[ir.Operation], Callable[[ir.Builder, ir.Operation], Tensor | None]] = {
    **dict.fromkeys((mhlo.UniformQuantizeOp, mhlo.UniformDequantizeOp, mhlo.ConvertOp), _convert),
    **dict.fromkeys((mhlo.ConvolutionOp, mhlo.DotGeneralOp), _contract),
    **dict.fromkeys((mhlo.AddOp, mhlo.SubtractOp), _add),
    **dict.fromkeys((mhlo.ReduceOp, mhlo.ReduceWindowOp), _reduce),
    **dict.fromkeys(_CHOOSING, _choose),
}


def expand(builder: ir.Builder, op: ir.Operation) -> ir.Value:
    in_integers = _IN_INTEGERS.get(type(op))
    return ((in_integers and in_integers(builder, op)) or through_floats(builder, op)).value
