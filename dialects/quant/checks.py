"""Checks the quant ops."""

from qfuse import ir
from qfuse.dialects.quant.grid import Grid
from qfuse.dialects.quant.specs import KERNEL, specs_of


def describes(spec: ir.Type, type: ir.Type) -> bool:
    """Whether a float tensor of this type can be quantized as `spec` says."""
    return isinstance(spec, ir.QuantizedType) and spec.expressed == ir.element_type(type) and _fits_axis(spec, type)


def _fits_axis(spec: ir.QuantizedType, type: ir.Type) -> bool:
    if spec.axis is None or not isinstance(type, ir.ShapedType):
        return True
    return 0 <= spec.axis < type.rank and type.shape[spec.axis] in (ir.DYNAMIC, len(spec.scales))


def verify_cast(op: ir.Operation) -> None:
    plain, quantized = op.operands[0].type, op.results[0].type
    if isinstance(ir.element_type(plain), ir.QuantizedType):
        plain, quantized = quantized, plain
    spec, other = ir.element_type(quantized), ir.element_type(plain)
    if not isinstance(spec, ir.QuantizedType) or ir.with_element(quantized, other) != plain:
        raise op.error("needs a quantized and a plain tensor of one shape")
    if op.name != "quant.scast" and other != spec.expressed:
        raise op.error("expressed type in quantized type expected to match float type")
    if op.name == "quant.scast" and not (isinstance(other, ir.IntegerType) and other.width == spec.storage.width):
        raise op.error("storage type in quantized type expected to match integer type")
    if not _fits_axis(spec, plain):
        raise op.error("needs a scale for each index along the quantized dimension")


def verify_fake_quant(op: ir.Operation) -> None:
    Grid.of(op)


def verify_region(op: ir.Operation) -> None:
    if not isinstance(op.attributes.get(KERNEL), ir.StringAttr):
        raise op.error(f"requires attribute '{KERNEL}'")
    sides = {"input": (op.operands, specs_of(op, "input_specs")), "output": (op.results, specs_of(op, "output_specs"))}
    for side, (values, specs) in sides.items():
        if len(values) != len(specs):
            raise op.error("has unmatched operands/results number and spec attributes number")
        for value, spec in zip(values, specs, strict=True):
            if spec != ir.element_type(value.type) and not describes(spec, value.type):
                raise op.error(f"has incompatible specification {spec} and {side} type '{value.type}'")
    blocks = op.regions[0].blocks
    inside = [ir.function_type_of(block.arguments, block.terminator.operands) for block in blocks]
    if inside != [ir.function_type_of(op.operands, op.results)]:
        raise op.error("needs one block that takes its operands and returns its results")
