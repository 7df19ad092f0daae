"""Fills in the specs of `quant.region` ops that follow from those that they have."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qfuse import ir
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import integers
from qfuse.dialects.hlo.ranges import LARGE_SUM, summed_axes
from qfuse.dialects.hlo.requantization import peak_of
from qfuse.dialects.hlo.trace import Broadcast
from qfuse.dialects.quant import ops_gen as quant
from qfuse.dialects.quant.semantics import dequantize, quantize, steps
from qfuse.dialects.quant.specs import set_specs, specs_of
from qfuse.transforms.quantize import picking, sums
from qfuse.transforms.quantize.marks import real_constant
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
                inputs[1] = _weights_spec(product, inputs, region.inputs[1], min(outputs[0].scales)) or inputs[1]
                if bias := _bias_spec(region, product, inputs, min(outputs[0].scales)):
                    inputs[2] = bias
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


def _weights_spec(product: ir.Operation, inputs: Sequence[ir.Type], weights: ir.Value, step: float) -> Spec | None:
    """Constant weights whose scale changes within a sum get one scale and 16 bits, if that rounds finely enough."""
    lhs, rhs, axes = inputs[0], inputs[1], summed_axes(product)
    if (
        sums.spec_or_reason(product, lhs, rhs, weights) != sums.SCALES_IN_SUM
        or (real := real_constant(weights)) is None
    ):
        return None
    assert isinstance(lhs, Spec)
    sizes = np.abs(real, dtype=np.float64)
    scale = max(sizes.max(initial=0) / ir.I16.limits[1], sizes.sum(axes).max(initial=0) * peak_of(lhs) / LARGE_SUM)
    if not sums.is_normal(scale, lhs):
        return None
    spec = Spec(ir.I16, lhs.expressed, (float(lhs.expressed.dtype.type(scale)),), (0,))
    error = np.abs(dequantize(quantize(real, spec), spec) - real).sum(axes).max() * peak_of(lhs) * lhs.scales[0]
    return spec if error <= step * _WORST_WEIGHTS else None


def _bias_spec(region: quant.RegionOp, product: ir.Operation, inputs: Sequence[ir.Type], step: float) -> Spec | None:
    """A constant that is added to integer sums gets their scale, if it fits and is rounded finely enough."""
    lhs, rhs, *rest = inputs
    spec, bias = sums.spec_or_reason(product, lhs, rhs, region.inputs[1]), real_constant(region.inputs[2 * bool(rest)])
    if not (rest and isinstance(spec, Spec) and isinstance(lhs, Spec) and isinstance(rhs, Spec)) or bias is None:
        return None
    users = region.body.block.arguments[2].users
    if len(users) == 1 and isinstance(user := users[0], Broadcast):
        axes, users = integers(user, "broadcast_dimensions"), user.result.users
        if spec.axis is not None:
            if spec.axis not in axes or region.inputs[2].shape[axes.index(spec.axis)] != len(spec.scales):
                return None
            spec = replace(spec, axis=axes.index(spec.axis))
    is_added = all(isinstance(each, mhlo.AddOp) and product.results[0] in each.operands for each in users)
    fits = is_added and (np.abs(steps(bias, spec)) <= sums.headroom(product, lhs, rhs, region.inputs[1])).all()
    return spec if fits and max(spec.scales) <= step * _COARSEST_BIAS else None
