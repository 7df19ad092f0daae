"""Describes a kernel in its model's terms: what was fused into it, its work, and why it is no faster."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from qfuse import ir
from qfuse.api.reports.layers import Layer, label
from qfuse.backends.cpu.generators.choice import classify
from qfuse.backends.cpu.planning.groups import channel_group
from qfuse.backends.cpu.targets import Target
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.parts import KernelParts
from qfuse.dialects.linalg.structure import Reduction
from qfuse.dialects.scf import ops_gen as scf
from qfuse.transforms.analysis.products import Products
from qfuse.transforms.fusion.wide_sums import TERMS

# Why a layer that reads quantized values was left in float.
Reasons = Mapping[ir.Location, str]


@dataclass(frozen=True)
class Origin:
    """A kernel as it was before its buffers were laid out and it was cut into bands. A reason may be empty."""

    layers: tuple[str, ...]
    # Leaves out constants.
    inputs: tuple[str, ...]
    output: str
    macs: int
    why_float: str
    # It applies if the kernel is given to the general loop nest.
    why_general: str

    @staticmethod
    def of(op: kernel.FusedOp, layers: Mapping[ir.Location, Layer], target: Target, reasons: Reasons) -> "Origin":
        parts = KernelParts(op)
        places = dict.fromkeys(each.location for each in op.walk() if not each.has(ir.Trait.CONSTANT))
        # A layer's own order is the model's. Places inside loops and branches belong to no top-level layer.
        sources = [layer for place, layer in layers.items() if place in places]
        reduction = Reduction.of(op.reduction.block) if parts.init else None
        multiplies = reduction and reduction.factors and ir.DYNAMIC not in op.bounds
        return Origin(
            tuple(map(str, sources)) or (label(op.location),),
            tuple(_shape(value) for value in dict.fromkeys(op.operands[:-1]) if _is_variable(value)),
            _shape(op.output),
            _products(op) * _repeats(op) if multiplies else 0,
            next((reasons[place] for place in places if place in reasons), "") or _why_float(op, sources),
            _why_general(parts, reduction, target),
        )

    @staticmethod
    def of_copy(op: kernel.FusedOp, layers: Mapping[ir.Location, Layer]) -> "Origin":
        """For a kernel that the back end added."""
        name = str(layers.get(op.location) or label(op.location))
        reason = "it copies a tensor to the place or the form that its user needs"
        return Origin((name,), tuple(map(_shape, op.operands[:-1])), _shape(op.output), 0, "", reason)


def _is_variable(value: ir.Value) -> bool:
    return isinstance(value.type, ir.ShapedType) and value.constant is None


def _shape(value: ir.Value) -> str:
    sizes = value.shape if isinstance(value.type, ir.ShapedType) else ()
    return "x".join([*(str(size) if size >= 0 else "?" for size in sizes), str(ir.element_type(value.type))])


def _products(op: kernel.FusedOp) -> int:
    terms = op.attributes.get(TERMS)
    return math.prod([*op.bounds[: op.parallel_loops], terms.value] if isinstance(terms, ir.IntegerAttr) else op.bounds)


def _repeats(op: ir.Operation) -> int:
    """How often the loops around an op run it. A loop of unknown length counts once."""
    parent = op.parent_op
    if parent is None:
        return 1
    limits = (parent.lower, parent.upper, parent.step) if isinstance(parent, scf.ForOp) else ()
    known = [int(limit.constant) for limit in limits if limit.constant is not None]
    return _repeats(parent) * (len(range(*known)) if len(known) == 3 and known[2] else 1)


def _is_float(value: ir.Value) -> bool:
    return isinstance(ir.element_type(value.type), ir.FloatType)


def computes_in_float(op: kernel.FusedOp) -> bool:
    steps = (inner for inner in op.walk() if inner is not op and not inner.has(ir.Trait.CONSTANT))
    return any(_is_float(value) for step in steps for value in step.results)


def _why_float(op: kernel.FusedOp, sources: list[Layer]) -> str:
    if not computes_in_float(op):
        return ""
    values = [value for layer in sources for value in (*layer.op.operands, layer.result)]
    if values and not any(map(_is_float, values)):
        return "the layer's tensors are integers, but its reference arithmetic is in float"
    if any(isinstance(ir.element_type(value.type), ir.QuantizedType) for value in values):
        return "the layer has both float and quantized tensors"
    return "the model has float tensors here"


def _why_general(parts: KernelParts, reduction: Reduction | None, target: Target) -> str:
    if not parts.init:
        return "it is elementwise"
    if not reduction or not reduction.factors:
        return "its reduction is not a sum of products"
    products = Products.of(parts)
    if not products:
        return "it is neither a product with constant weights for each output channel nor a plain matrix product"
    if classify(products, target, small=True).dot:
        return "it works on the caller's buffers, which cannot be stored as a dot product needs"
    operands = (products.activation.operand, products.weight.operand, parts.init)
    activation, weight, total = (ir.element_type(operand.value.type) for operand in operands)
    if total in (ir.I32, ir.F32) and products.has_constant_weights and channel_group(products):
        return "each output channel reads inputs of its own, and these are neither a small window nor close together"
    return f"no dot product of this CPU sums {activation} times {weight} in {total} exactly"
