"""Fills in the specs of `quant.region` ops that follow from those that they have."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qfuse import ir
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import integers
from qfuse.dialects.hlo.trace import Broadcast
from qfuse.dialects.quant import ops_gen as quant
from qfuse.dialects.quant.semantics import steps
from qfuse.dialects.quant.specs import set_specs, specs_of
from qfuse.transforms.quantize import scales
from qfuse.transforms.quantize.marks import real_constant
from qfuse.transforms.quantize.regions import is_shape
from qfuse.transforms.quantize.scales import Spec

# Rounding a bias to the scale of the sums may move the result by at most half this fraction of its step.
_COARSEST_BIAS = 1 / 8
# Stands in for a spec that is not known yet.
_ANY_SPEC = Spec(ir.I8, ir.F32, (1.0,), (0,))


def propagate_specs(function: ir.Operation) -> None:
    for region in [op for op in function.walk() if isinstance(op, quant.RegionOp)]:
        inputs = list(map(_inherited, region.inputs, specs_of(region, "input_specs")))
        outputs = specs_of(region, "output_specs")
        if len(outputs) == 1 and any(isinstance(spec, Spec) for spec in inputs):
            if not isinstance(outputs[0], Spec):
                outputs = [_kept(region, inputs) or _wanted_later(region.outputs[0]) or outputs[0]]
            _quantize_bias(region, inputs, outputs[0])
        set_specs(region, "input_specs", inputs)
        set_specs(region, "output_specs", outputs)


def _inherited(value: ir.Value, spec: ir.Type) -> ir.Type:
    if isinstance(value.owner, quant.RegionOp) and not isinstance(spec, Spec):
        return specs_of(value.owner, "output_specs")[value.index]
    return spec


def _kept(region: quant.RegionOp, inputs: Sequence[ir.Type]) -> Spec | None:
    """The output's spec, if the region is one op that moves or picks values."""
    block = region.body.block
    op = block.first
    if not op or op.next is not block.last or op.operands != block.arguments or not scales.data_operands(op):
        return None
    if list(op.results) != block.terminator.operands:
        return None
    return scales.kept_spec(op, inputs[: len(scales.data_operands(op))], region.inputs[-1])


def _wanted_later(value: ir.Value) -> Spec | None:
    """The spec at the end of a chain of regions that only move or pick `value`. Rounding commutes with them."""
    chain: list[quant.RegionOp] = []
    while len(value.uses) == 1 and isinstance(region := value.users[0], quant.RegionOp) and len(region.outputs) == 1:
        if region.inputs[0] is not value or not _kept(region, [_ANY_SPEC, *specs_of(region, "input_specs")[1:]]):
            return None
        chain.append(region)
        (value,), (spec,) = region.outputs, specs_of(region, "output_specs")
        if isinstance(spec, Spec):
            return spec if spec.axis is None and all(_kept(each, [spec] * len(each.inputs)) for each in chain) else None
    return None


def _quantize_bias(region: quant.RegionOp, inputs: list[ir.Type], output: ir.Type) -> None:
    """A constant that is added to integer sums gets their scale, if it fits and is rounded finely enough."""
    block = region.body.block
    product = next((op for op in block if isinstance(op, scales.Product)), None)
    count = sum(not is_shape(value) for value in region.inputs)
    if not product or product.operands != block.arguments[:2] or count != 3 or not isinstance(output, Spec):
        return
    lhs, rhs, bias = inputs[0], inputs[1], real_constant(region.inputs[2])
    spec, users = scales.sum_spec(product, lhs, rhs), block.arguments[2].users
    if not (spec and isinstance(lhs, Spec) and isinstance(rhs, Spec)) or bias is None or len(users) != 1:
        return
    (user,) = users
    if isinstance(user, Broadcast):
        axes = integers(user, "broadcast_dimensions")
        if spec.axis is not None:
            if spec.axis not in axes or region.inputs[2].shape[axes.index(spec.axis)] != len(spec.scales):
                return
            spec = replace(spec, axis=axes.index(spec.axis))
        users = user.result.users
    is_added = all(isinstance(each, mhlo.AddOp) and product.result in each.operands for each in users)
    is_fine = max(spec.scales) <= min(output.scales) * _COARSEST_BIAS
    if is_added and is_fine and (np.abs(steps(bias, spec)) <= scales.headroom(product, lhs, rhs)).all():
        inputs[2] = spec
