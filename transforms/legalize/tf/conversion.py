"""A function of tf ops in; mhlo and chlo out."""

from qfuse import ir
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.shapes import is_static
from qfuse.dialects.tf import ops_gen as tf
from qfuse.dialects.tf.types import is_qint, storage_type
from qfuse.dialects.tf.uniform import OPS, Equivalent, is_uniform
from qfuse.transforms.legalize.tf import qints, rules_gen

_UNIFORM = ir.Patterns(rules_gen.PATTERNS)
_UNIFORM.on(*OPS)(lambda op, rewriter: Equivalent(rewriter, op, rewriter.converted).build())


def _is_quantized(op: ir.Operation) -> bool:
    has_qints = any(is_qint(value.type) for value in (*op.operands, *op.results))
    return is_uniform(op) or (isinstance(op, tf.CastOp | tf.ConstOp) and has_qints)


def lower_uniform_ops(function: ir.Operation) -> None:
    types = ir.TypeConverter(storage_type, qints.cast)
    ir.convert(function, ir.ConversionTarget(illegal_if=_is_quantized), _UNIFORM, types)
    ir.erase_dead_ops(function)


def lower_plain_ops(function: ir.Operation, legalize_chlo: bool) -> None:
    ir.convert(function, ir.ConversionTarget(illegal=["tf"]), rules_gen.PATTERNS)
    for op in function.walk() if legalize_chlo else ():
        name = op.name.replace("chlo.broadcast_", "mhlo.")
        shapes = {ir.with_element(value.type, ir.I1) for value in (*op.operands, *op.results)}
        # Equal types that leave a size or the rank open may still stand for different shapes.
        if name not in (op.name, "mhlo.compare") and len(shapes) == 1 and (is_static(op) or len(set(op.operands)) == 1):
            plain = mhlo.DIALECT.ops[name].create(op.operands, [op.results[0].type])
            op.replace_with(ir.Builder.before(op).add(plain).results)
