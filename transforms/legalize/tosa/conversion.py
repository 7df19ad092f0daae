"""A function of TOSA operators in; linalg, tensor and arith ops out. `tosa.apply_scale` stays whole."""

from qfuse import ir
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.transforms.legalize.tosa import contractions, elementwise, movement, reductions, resize, rules_gen
from qfuse.transforms.rescale import to_linalg

_PATTERNS = ir.Patterns(
    *(module.PATTERNS for module in (rules_gen, contractions, elementwise, movement, reductions, resize, to_linalg))
)
# Shapes are read by their users' patterns, and die with them.
_TARGET = ir.ConversionTarget(illegal=["tosa"], legal=["tosa.apply_scale", "tosa.const_shape"])
# A result's type may state more or fewer sizes than its operands give.
_TYPES = ir.TypeConverter(materialize=lambda builder, value, type: builder.value(tensor.CastOp(value, type)))


def lower_tosa(function: ir.Operation) -> None:
    for op in function.walk():
        if not _TARGET.allows(op) and (obstacle := _obstacle(op)):
            raise ir.Error(f"failed to legalize operation '{op.name}': {obstacle}", op.location)
    ir.convert(function, _TARGET, _PATTERNS, _TYPES)
    for op in list(function.walk()):
        if op.has(ir.Trait.CONSTANT) and not op.is_used:
            op.erase()


def _obstacle(op: ir.Operation) -> str | None:
    for value in (*op.operands, *op.results):
        if isinstance(ir.element_type(value.type), ir.QuantizedType):
            return "it has quantized types, which -tosa-to-storage-types removes"
        if not isinstance(value.type, ir.TensorType) and not isinstance(value.owner, tosa.ConstShapeOp):
            return "it has a shape that is unknown, which -specialize-shapes finds"
    return None
