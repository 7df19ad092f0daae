"""A module with qints anywhere in; one with qints only between the `tf.Uniform*` ops and their casts out."""

from qfuse import ir
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.tf import constants
from qfuse.dialects.tf import ops_gen as tf
from qfuse.dialects.tf.types import is_qint, storage_type
from qfuse.dialects.tf.uniform import is_uniform


def cast(builder: ir.Builder, value: ir.Value, type: ir.Type) -> ir.Value:
    return builder.value(tf.CastOp(value, type, Truncate=False))


def convert_qints(module: ir.Operation) -> None:
    ops = list(module.walk())
    # The values that keep their qint type. All others just change it, as an op means the same on their integers.
    kept = {op.output for op in ops if isinstance(op, tf.CastOp) and _only_feeds_uniform_ops(op)}
    for op in filter(is_uniform, ops):
        _cast_operands(op, kept)
    for op in filter(is_uniform, ops):
        _cast_result(op, kept)
    for op in ops:
        if isinstance(op, tf.ConstOp) and is_qint(op.output.type):
            op.value = _elements(op)
        if isinstance(op, func.FuncOp):
            op.function_type = op.function_type.converted(storage_type)
        for value in set(op.defined_values) - kept:
            value.type = storage_type(value.type)


def _only_feeds_uniform_ops(op: tf.CastOp) -> bool:
    return not is_qint(op.x.type) and op.is_used and all(map(is_uniform, op.output.users))


def _cast_operands(op: ir.Operation, kept: set[ir.Value]) -> None:
    for position, value in enumerate(op.operands):
        if is_qint(value.type) and value not in kept:
            op.set_operand(position, cast(ir.Builder.before(op), value, value.type))
            kept.add(op.operands[position])


def _cast_result(op: ir.Operation, kept: set[ir.Value]) -> None:
    (result,) = op.results
    kept.add(result)
    uses = [use for use in result.uses if not isinstance(use[0], tf.CastOp) or is_qint(use[0].output.type)]
    if is_qint(result.type) and (uses or not result.uses):
        result.replace_uses(cast(ir.Builder.after(op), result, storage_type(result.type)), uses)


def _elements(op: tf.ConstOp) -> ir.DenseElements:
    try:
        return constants.elements_of(op)
    except ir.Error as error:
        failure = ir.Error(f"failed to legalize operation '{op.name}'", op.location)
        raise ir.Error(error.message, error.location, others=[failure]) from None
