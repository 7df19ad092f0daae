"""A module of tfl ops on quantized types in; TOSA and linalg on their storage integers out."""

from qfuse import ir
from qfuse.transforms.common import signatures
from qfuse.transforms.legalize.tfl import rules_gen


def storage_type(type: ir.Type) -> ir.Type:
    element = ir.element_type(type)
    return ir.with_element(type, element.storage) if isinstance(element, ir.QuantizedType) else type


def lower_tfl(module: ir.Operation) -> None:
    types = ir.TypeConverter(storage_type)
    target = ir.ConversionTarget(illegal=["tfl"], illegal_if=lambda op: signatures.needs_conversion(op, types))
    ir.erase_dead_ops(module)
    ir.convert(module, target, ir.Patterns(rules_gen.PATTERNS, signatures.PATTERNS), types)
    ir.erase_dead_ops(module)
