"""Fills in the specs of `quant.region` ops that follow from those that they have."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qfuse import ir
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import integers
from qfuse.dialects.hlo.ranges import LARGE_SUM, summed_axes
from qfuse.dialects.hlo.requantization import peak_of
from qfuse.dialects.quant import ops_gen as quant
from qfuse.dialects.quant.semantics import dequantize, quantize, steps
from qfuse.dialects.quant.specs import set_specs, specs_of
from qfuse.transforms.quantize import picking, sums
from qfuse.transforms.quantize.marks import is_constant, real_constant
from qfuse.transforms.quantize.picking import Spec

# Rounding a bias to the scale of the sums may move the result by at most half this fraction of its step.
_COARSEST_BIAS = 1 / 8
# Rounding weights anew may move it by at most this fraction, on the worst input.
_WORST_WEIGHTS = 3 / 4


def propagate_specs(function: ir.Operation) -> None:
    for region in [op for op in function.walk() if isinstance(op, quant.RegionOp)]:
        inputs = list(map(_inherited, region.inputs, specs_of(region, "input_specs")))
        outputs, block = specs_of(region, "output_specs"), region.body.block
        if len(outputs) == 1 and any(isinstance(spec, Spec) for spec in inputs):
            if not isinstance(outputs[0], Spec):
                outputs = [_kept(region, inputs) or _wanted_later(region.outputs[0]) or outputs[0]]
            product = next((op for op in block if isinstance(op, sums.Product)), None)
            if product and product.operands == block.arguments[:2] and isinstance(outputs[0], Spec):
                _quantize_constants(region, product, inputs, min(outputs[0].scales))
        set_specs(region, "input_specs", inputs)
        set_specs(region, "output_specs", outputs)


def _inherited(value: ir.Value, spec: ir.Type) -> ir.Type:
    if isinstance(value.owner, quant.RegionOp) and not isinstance(spec, Spec):
        return specs_of(value.owner, "output_specs")[value.index]
    return spec


def _kept(region: quant.RegionOp, inputs: Sequence[ir.Type]) -> Spec | None:
    """The output's spec, if the region is one op that moves or picks values."""
    op, last = region.body.block.first, region.body.block.terminator
    is_alone = op and op.next is last and op.operands == region.body.block.arguments and [*op.results] == last.operands
    return picking.kept_spec(op, region.inputs, inputs) if op and is_alone else None


def _wanted_later(value: ir.Value) -> Spec | None:
    """The spec at the end of a chain of regions that only move or pick `value`. Rounding commutes with them."""
    chain: list[quant.RegionOp] = []
    while len(value.uses) == 1 and isinstance(region := value.users[0], quant.RegionOp) and len(region.outputs) == 1:
        if not picking.data_operands(region.body.block.first):
            return None
        chain.append(region)
        (value,), (spec,) = region.outputs, specs_of(region, "output_specs")
        if isinstance(spec, Spec):
            return spec if spec.axis is None and all(_kept(each, [spec] * len(each.inputs)) for each in chain) else None
    return None


def _quantize_constants(region: quant.RegionOp, product: ir.Operation, inputs: list[ir.Type], step: float) -> None:
    """`step` is the result's. A constant that is added to integer sums gets their scale, if that is fine enough."""
    (lhs, rhs, *rest), weights = inputs, region.inputs[1]
    if not (isinstance(lhs, Spec) and isinstance(rhs, Spec)):
        return
    bias = real_constant(region.inputs[2]) if rest else None
    if (
        is_constant(weights)
        and weights.shaped.size
        and (wanted := _wanted_for_weights(product, lhs, rhs, weights, bias))
    ):
        real = np.asarray(real_constant(weights))
        errors = np.broadcast_to(np.abs(dequantize(quantize(real, wanted), wanted) - real), weights.shape)
        if errors.sum(summed_axes(product)).max() * peak_of(lhs) * lhs.scales[0] <= step * _WORST_WEIGHTS:
            inputs[1] = rhs = wanted
    spec = sums.spec_or_reason(product, lhs, rhs, weights)
    if bias is not None and isinstance(spec, Spec) and max(spec.scales) <= step * _COARSEST_BIAS:
        own = _as_bias(region, product, spec)
        if own and (np.abs(steps(bias, own)) <= sums.headroom(product, lhs, rhs, weights)).all():
            inputs[2] = own


def _wanted_for_weights(
    op: ir.Operation, lhs: Spec, rhs: Spec, weights: ir.Value, bias: ir.Array | None
) -> Spec | None:
    """One scale and 16 bits, if theirs changes within a sum. Coarser scales, where the bias would fill 32 bits."""
    least = np.abs(np.ravel(0 if bias is None else bias), dtype=np.float64) / lhs.scales[0] / LARGE_SUM
    spec = rhs
    if sums.spec_or_reason(op, lhs, rhs, weights) == sums.SCALES_IN_SUM:
        sizes = np.broadcast_to(np.abs(np.asarray(real_constant(weights))), weights.shape)
        peak = float(sizes.sum(summed_axes(op)).max()) * peak_of(lhs)
        spec = Spec(ir.I16, lhs.expressed, (max(float(sizes.max()) / ir.I16.limits[1], peak / LARGE_SUM),), (0,))
    scales = np.maximum(spec.scales, least if len(least) == len(spec.scales) else least.max(initial=0))
    if (spec is rhs and (scales == rhs.scales).all()) or not sums.is_normal(scales, lhs):
        return None
    return replace(spec, scales=tuple(scales.astype(lhs.expressed.dtype).tolist()))


def _as_bias(region: quant.RegionOp, product: ir.Operation, spec: Spec) -> Spec | None:
    """The spec of the sums, for the region's third operand, if that is only added to them."""
    users = region.body.block.arguments[2].users
    if len(users) == 1 and isinstance(user := users[0], mhlo.BroadcastInDimOp):
        axes, users = integers(user, "broadcast_dimensions"), user.result.users
        if spec.axis is not None:
            if spec.axis not in axes or region.inputs[2].shape[axes.index(spec.axis)] != len(spec.scales):
                return None
            spec = replace(spec, axis=axes.index(spec.axis))
    is_added = all(isinstance(each, mhlo.AddOp) and product.results[0] in each.operands for each in users)
    return spec if is_added else None
