"""TensorFlow's qint types. They are plain integers: scales and zero points travel beside them, as operands."""

from qfuse import ir

STORAGE: dict[ir.Type, ir.IntegerType] = {
    ir.OpaqueType("!tf_type.qint8"): ir.I8,
    ir.OpaqueType("!tf_type.qint16"): ir.I16,
    ir.OpaqueType("!tf_type.qint32"): ir.I32,
    ir.OpaqueType("!tf_type.quint8"): ir.UI8,
    ir.OpaqueType("!tf_type.quint16"): ir.IntegerType(16, "ui"),
}


def is_qint(type: ir.Type) -> bool:
    return ir.element_type(type) in STORAGE


def storage_type(type: ir.Type) -> ir.Type:
    """The type with integers in place of qints."""
    return ir.with_element(type, STORAGE[ir.element_type(type)]) if is_qint(type) else type
