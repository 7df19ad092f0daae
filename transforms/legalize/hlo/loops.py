"""Lowers the mhlo ops that compute each element on its own."""

import functools
import operator

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.semantics import width_of
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo import scalars
from qfuse.dialects.hlo.shapes import is_elementwise
from qfuse.dialects.linalg.builders import Indexed, elementwise, generate, loop_index
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.math.hints import SOFTMAX_POWER
from qfuse.dialects.tensor.builders import empty
from qfuse.transforms.legalize.hlo.folding import without_repeats


def if_empty(builder: ir.Builder, op: ir.Operation) -> list[ir.Value] | None:
    if 0 not in op.results[0].shape:
        return None
    return [empty(builder, result.shape, result.shaped.element) for result in op.results]


def map_elements(builder: ir.Builder, op: ir.Operation) -> ir.Value:
    if isinstance(op, mhlo.BitcastConvertOp) and not is_elementwise(op):
        return _regroup_bits(builder, op)
    operands, type = [without_repeats(builder, value) for value in op.operands], op.results[0].shaped

    def compute(*inputs: Scalar) -> Scalar:
        result = scalars.compute(op, inputs)
        if SOFTMAX_POWER in op.attributes and isinstance(power := result.value.owner, math.ExpOp):
            power.attributes[SOFTMAX_POWER] = ir.UNIT
        return result

    return elementwise(builder, operands, type.element, compute, type.shape)


def iota(builder: ir.Builder, op: mhlo.IotaOp) -> ir.Value:
    return generate(
        builder,
        op.result.shape,
        op.result.shaped.element,
        lambda near: scalars.convert(loop_index(near, op.iota_dimension).to(ir.I32), op.result.shaped.element),
    )


def _regroup_bits(builder: ir.Builder, op: mhlo.BitcastConvertOp) -> ir.Value:
    type, loops = op.result.shaped, ir.dims(op.result.shaped.rank)
    source, target = (ir.IntegerType(width_of(value.type)) for value in (op.operand, op.result))

    def split(whole: Scalar, near: Scalar) -> Scalar:
        shift = loop_index(near, type.rank - 1).to(source) * target.width
        return scalars.bitcast(scalars.bitcast(whole, source).apply(arith.ShruiOp, shift).to(target), type.element)

    def join(*pieces: Scalar) -> Scalar:
        wide = (scalars.bitcast(piece, source).to(target, unsigned=True) for piece in pieces[:-1])
        shifted = (piece << index * source.width for index, piece in enumerate(wide))
        return scalars.bitcast(functools.reduce(operator.or_, shifted), type.element)

    if source.width > target.width:
        return generate(builder, type.shape, type.element, split, (op.operand, loops[:-1]))
    pieces: list[Indexed] = [(op.operand, (*loops, index)) for index in range(op.operand.shape[-1])]
    return generate(builder, type.shape, type.element, join, *pieces)
