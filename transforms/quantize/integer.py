"""Rebuilds float ops on the quantized tensors behind their operands."""

import math
from collections.abc import Sequence

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import integers
from qfuse.dialects.hlo.ranges import LARGE_SUM, most_terms
from qfuse.dialects.hlo.requantization import peak_of
from qfuse.dialects.hlo.shapes import pick
from qfuse.dialects.hlo.syntax import sole_combiner
from qfuse.dialects.hlo.trace import combining, repeated
from qfuse.dialects.quant import casts
from qfuse.dialects.quant import ops_gen as quant
from qfuse.dialects.quant.semantics import quantize, spec_of
from qfuse.transforms.quantize import marks, picking, sums


def is_sum(x: ir.Value) -> bool:
    return spec_of(x).storage == ir.I32


def are_narrow(*values: ir.Value) -> bool:
    return all(spec_of(value).storage.width <= 8 and spec_of(value).axis is None for value in values)


def rebuilt(builder: ir.Builder, op: ir.Operation, operands: Sequence[ir.Value], element: ir.Type) -> Tensor:
    bodies = [combining(builder, type(combiner), element)] if (combiner := op.regions and sole_combiner(op)) else []
    result = ir.with_element(op.results[0].type, element)
    return Tensor(builder, builder.value(op.create(operands, [result], op.attributes, bodies)))


def _centred(builder: ir.Builder, x: ir.Value) -> Tensor:
    return casts.stored(Tensor(builder, x)).to(ir.I32) - spec_of(x).zero_points[0]


def _real(steps: Tensor, *factors: ir.Value) -> Tensor:
    scale = math.prod(spec_of(factor).scales[0] for factor in factors)
    return casts.dcast(casts.scast(steps, ir.QuantizedType(ir.I32, spec_of(factors[0]).expressed, (scale,), (0,))))


def can_sum(op: ir.Operation, x: ir.Value, y: ir.Value) -> bool:
    keeps_type = op.results[0].shaped.element == spec_of(x).expressed
    return keeps_type and not isinstance(sums.spec_or_reason(op, spec_of(x), spec_of(y), y), str)


def type_of_sums(op: ir.Operation, x: ir.Value, y: ir.Value) -> ir.Type:
    spec = sums.spec_or_reason(op, spec_of(x), spec_of(y), y)
    assert not isinstance(spec, str)
    return ir.with_element(op.results[0].type, spec)


def weights(rewriter: ir.Rewriter, op: ir.Operation, x: ir.Value, y: ir.Value) -> ir.Value:
    """Folded to a constant if only their values keep the sums within 32 bits, since the lowering must see that too."""
    if marks.is_constant(y) and sums.headroom(op, spec_of(x), spec_of(y)) <= LARGE_SUM:
        return rewriter.value(mhlo.ConstantOp(y.type, value=marks.integers_for(y, y)))
    return y


def has_room_for_bias(total: ir.Value, bias: ir.Value) -> bool:
    known = (bias.owner.operand if isinstance(bias.owner, mhlo.BroadcastInDimOp) else bias).constant
    product = total.owner
    if not isinstance(product, sums.Product) or not is_sum(total) or known is None or total.type != bias.type:
        return False
    x, y = product.operands
    peak = int(np.abs(ir.compact(known), dtype=np.int64).max(initial=0))
    return peak <= sums.headroom(product, spec_of(x), spec_of(y), y)


def can_multiply(x: ir.Value, y: ir.Value) -> bool:
    return sums.is_normal(spec_of(x).scales[0] * spec_of(y).scales[0], spec_of(x))


def real_product(rewriter: ir.Rewriter, x: ir.Value, y: ir.Value) -> ir.Value:
    return _real(_centred(rewriter, x) * _centred(rewriter, y), x, y).value


def round_first(rewriter: ir.Rewriter, cast: quant.QcastOp) -> ir.Value | None:
    """Rounding keeps order, so it can come before a maximum, a minimum, a clamp or a concatenation."""
    if not isinstance(op := cast.input.owner, mhlo.ClampOp | mhlo.MaximumOp | mhlo.MinimumOp | mhlo.ConcatenateOp):
        return None
    spec, numbers = spec_of(cast.result), {value: picking.splat(value) for value in op.operands}
    bounds = {value: number for value, number in numbers.items() if number is not None}
    # Floats may be NaN, which has no order.
    is_ordered = all(not math.isnan(bounds[each]) if each in bounds else _comes_from_integers(each) for each in numbers)
    if spec.axis is not None or ((sides := picking.SIDES.get(type(op), ())) and not is_ordered):
        return None
    stored = dict(zip(bounds, quantize(np.array([*bounds.values()], spec.expressed.dtype), spec).tolist(), strict=True))
    rounded = {value: casts.qcast(Tensor(rewriter, value), spec).value for value in numbers if value not in bounds}
    idle = {(value, spec.limits[side]) for value, side in zip(op.operands, sides, strict=False) if side is not None}
    if len(rounded) == 1 and sides and stored.items() <= idle:
        return rounded.popitem()[1]
    for value, bound in stored.items():
        rounded[value] = repeated(rewriter, np.array(bound, spec.dtype), value.shape, spec).value
    return rebuilt(rewriter, op, [rounded[value] for value in op.operands], spec).value


def _comes_from_integers(value: ir.Value) -> bool:
    limits_or_adds = isinstance(value.owner, mhlo.MaximumOp | mhlo.AddOp) and value.owner.operands
    terms = [each for each in limits_or_adds or [] if picking.splat(each) is None]
    return isinstance(value.owner, quant.DcastOp) or (bool(terms) and all(map(_comes_from_integers, terms)))


def move(rewriter: ir.Rewriter, op: ir.Operation) -> ir.Value | None:
    """An op that only moves values does the same to their integers."""
    count = len(picking.data_operands(op))
    operands = [value.owner.input for value in op.operands[:count] if isinstance(value.owner, quant.DcastOp)]
    if len(operands) < count or not (spec := picking.kept_spec(op, op.operands, list(map(spec_of, operands)))):
        return None
    rest = [Tensor.of(rewriter, spec.zero_points[0], spec).value] if isinstance(op, mhlo.PadOp) else op.operands[count:]
    return casts.dcast(rebuilt(rewriter, op, [*operands, *rest], spec)).value


def reduce(rewriter: ir.Rewriter, op: ir.Operation) -> ir.Value | None:
    """A maximum of quantized values is that of their integers. A sum is their scale times a sum of integers."""
    if len(op.results) > 1 or not isinstance(cast := op.operands[0].owner, quant.DcastOp):
        return None
    x, spec, shape = cast.input, spec_of(cast.input), cast.input.shape
    if picking.kept_spec(op, op.operands, [spec]):
        operands = casts.stored(Tensor(rewriter, x)).value, Tensor.of(rewriter, spec.limits[0], spec.storage).value
        return casts.dcast(casts.scast(rebuilt(rewriter, op, operands, spec.storage), spec)).value
    terms = math.prod(integers(op, "window_dimensions") or pick(shape, integers(op, "dimensions")))
    adds = isinstance(sole_combiner(op), mhlo.AddOp) and picking.splat(op.operands[1]) == 0
    if not adds or spec.axis is not None or ir.DYNAMIC in shape:
        return None
    if max(most_terms(terms, peak_of(spec)), 1) * peak_of(spec) > ir.I32.limits[1]:
        return None
    centred = _centred(rewriter, x)
    return _real(rebuilt(rewriter, op, [centred.value, centred.like(0).value], ir.I32), x).value


_MOVES = mhlo.ReshapeOp, mhlo.TransposeOp, mhlo.BroadcastInDimOp, mhlo.ReverseOp, mhlo.SliceOp, mhlo.PadOp
PATTERNS = ir.Patterns.of(
    {
        quant.QcastOp: round_first,
        **dict.fromkeys((*_MOVES, mhlo.ConcatenateOp, mhlo.GatherOp), move),
        **dict.fromkeys((mhlo.ReduceWindowOp, mhlo.ReduceOp), reduce),
    }
)
