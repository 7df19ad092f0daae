"""TOSA on quantized types in, the same on their storage integers out. Its arithmetic never reads their scales."""

from qfuse import ir
from qfuse.dialects.scf import ops_gen as scf
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.transforms.common import signatures

_PATTERNS = ir.Patterns(signatures.PATTERNS)
_PATTERNS.on(*scf.DIALECT.ops.values(), *(op for op in tosa.DIALECT.ops.values() if op is not tosa.ConstOp))(
    signatures.convert_operands_and_results
)


@_PATTERNS.on(tosa.ConstOp)
def _convert_constant(op: tosa.ConstOp, rewriter: ir.Rewriter) -> ir.Replacement:
    values = ir.DenseElements.of(op.values.array, ir.element_type(ir.storage_type(op.output.type)))
    return rewriter.value(tosa.ConstOp(values.type, values=values))


def convert_to_storage_types(module: ir.Operation) -> None:
    types = ir.TypeConverter(ir.storage_type)
    target = ir.ConversionTarget(illegal_if=lambda op: signatures.needs_conversion(op, types, ("tosa", "scf")))
    ir.convert(module, target, _PATTERNS, types)
