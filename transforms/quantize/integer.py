"""Rebuilds float ops on the quantized tensors behind their operands. Each function gives None where it cannot."""

import math
from collections.abc import Sequence

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import integers
from qfuse.dialects.hlo.shapes import pick
from qfuse.dialects.hlo.syntax import sole_combiner
from qfuse.dialects.hlo.trace import Broadcast, combining, repeated
from qfuse.dialects.quant import casts
from qfuse.dialects.quant import ops_gen as quant
from qfuse.dialects.quant.semantics import quantize, spec_of
from qfuse.dialects.tensor.length import greatest_shape
from qfuse.transforms.quantize import scales


def is_sum(x: ir.Value) -> bool:
    return isinstance(x.owner, scales.Product | mhlo.AddOp) and spec_of(x).storage == ir.I32


def are_narrow(*values: ir.Value) -> bool:
    return all(spec_of(value).storage.width <= 8 and spec_of(value).axis is None for value in values)


def _behind(values: Sequence[ir.Value]) -> list[ir.Value]:
    """The quantized tensors that the values are cast from, if they all are."""
    found = [value.owner.input for value in values if isinstance(value.owner, quant.DcastOp)]
    return found if len(found) == len(values) else []


def _rebuilt(
    builder: ir.Builder, op: ir.Operation, operands: Sequence[ir.Value], element: ir.Type, *regions: ir.Region
) -> Tensor:
    type = ir.with_element(op.results[0].type, element)
    return Tensor(builder, builder.value(op.create(operands, [type], op.attributes, regions)))


def multiply(rewriter: ir.Rewriter, op: ir.Operation, x: ir.Value, y: ir.Value) -> ir.Value | None:
    spec = scales.sum_spec(op, spec_of(x), spec_of(y))
    return casts.dcast(_rebuilt(rewriter, op, [x, y], spec)).value if spec else None


def add_bias(rewriter: ir.Rewriter, sums: ir.Value, bias: ir.Value) -> ir.Value | None:
    product, source = sums.owner, bias.owner
    known = source.operand.constant if isinstance(source, Broadcast) else bias.constant
    if not isinstance(product, scales.Product) or not is_sum(sums) or known is None or sums.type != bias.type:
        return None
    if max(-int(known.min(initial=0)), int(known.max(initial=0))) > scales.headroom(
        product, *map(spec_of, product.operands)
    ):
        return None
    return casts.dcast(Tensor(rewriter, rewriter.value(mhlo.AddOp(sums, bias, sums.type)))).value


def _comes_from_integers(value: ir.Value) -> bool:
    source = value.owner
    if isinstance(source, mhlo.MaximumOp) and scales.splat(source.rhs) is not None:
        source = source.lhs.owner
    return isinstance(source, quant.DcastOp) or (isinstance(source, mhlo.AddOp) and bool(_behind(source.operands)))


def limit(rewriter: ir.Rewriter, cast: quant.QcastOp, op: ir.Operation, x: ir.Value) -> ir.Value | None:
    """Rounding keeps order, so a maximum, minimum or clamp with constants can come after it."""
    spec = spec_of(cast.result)
    bounds = {value: scales.splat(value) for value in op.operands if value is not x}
    numbers = [bound for bound in bounds.values() if bound is not None and not math.isnan(bound)]
    if spec.axis is not None or not _comes_from_integers(x) or not bounds or len(numbers) != len(bounds):
        return None
    stored = quantize(np.array(numbers, spec.expressed.dtype), spec).tolist()
    rounded = casts.qcast(Tensor(rewriter, x), spec).value
    if stored == {mhlo.MaximumOp: [spec.limits[0]], mhlo.MinimumOp: [spec.limits[1]]}.get(type(op), list(spec.limits)):
        return rounded
    operands = {x: rounded} | {
        value: repeated(rewriter, np.array(bound, spec.dtype), value.shape, spec).value
        for value, bound in zip(bounds, stored, strict=True)
    }
    return _rebuilt(rewriter, op, [operands[value] for value in op.operands], spec).value


def join(rewriter: ir.Rewriter, cast: quant.QcastOp, op: mhlo.ConcatenateOp) -> ir.Value | None:
    spec = spec_of(cast.result)
    if spec.axis is not None or len(op.result.uses) > 1:
        return None
    return _rebuilt(rewriter, op, [casts.qcast(Tensor(rewriter, part), spec).value for part in op.inputs], spec).value


def kept_spec(op: ir.Operation) -> ir.QuantizedType | None:
    operands = _behind(scales.data_operands(op))
    return scales.kept_spec(op, list(map(spec_of, operands)), op.operands[-1]) if operands else None


def move(rewriter: ir.Rewriter, op: ir.Operation) -> ir.Value:
    """An op that only moves or picks values does the same to their integers."""
    operands, spec = _behind(scales.data_operands(op)), kept_spec(op)
    assert spec
    if op.regions:
        least, stored = Tensor.of(rewriter, spec.limits[0], spec.storage), casts.stored(Tensor(rewriter, operands[0]))
        body = combining(rewriter, mhlo.MaximumOp, spec.storage)
        return casts.dcast(
            casts.scast(_rebuilt(rewriter, op, [stored.value, least.value], spec.storage, body), spec)
        ).value
    if isinstance(op, mhlo.PadOp):
        operands.append(Tensor.of(rewriter, spec.zero_points[0], spec).value)
    return casts.dcast(_rebuilt(rewriter, op, [*operands, *op.operands[len(operands) :]], spec)).value


def total(rewriter: ir.Rewriter, op: ir.Operation) -> ir.Value | None:
    """A sum of quantized values is their scale times a sum of integers."""
    operands = _behind(scales.data_operands(op))
    if (
        not (operands and are_narrow(*operands) and isinstance(sole_combiner(op), mhlo.AddOp))
        or scales.splat(op.operands[1]) != 0
    ):
        return None
    x, spec, shape = Tensor(rewriter, operands[0]), spec_of(operands[0]), greatest_shape(operands[0])
    terms = integers(op, "window_dimensions") or pick(shape, integers(op, "dimensions"))
    if ir.DYNAMIC in shape or math.prod(terms) * scales.reach(spec) > ir.I32.limits[1]:
        return None
    centred = casts.stored(x).to(ir.I32) - spec.zero_points[0]
    body = combining(rewriter, mhlo.AddOp, ir.I32)
    sums = _rebuilt(rewriter, op, [centred.value, centred.like(0).value], ir.I32, body)
    return casts.dcast(casts.scast(sums, ir.QuantizedType(ir.I32, spec.expressed, spec.scales, (0,)))).value
