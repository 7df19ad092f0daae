"""Programs in the shape of a fusion rule's pattern, on 3 x 3 floats throughout. Random draws would seldom be valid."""

from qfuse import ir
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import ConvDimensions, DotDimensions, dense
from qfuse.tools.tblgen.rules import OpPattern

SQUARE = ir.TensorType((3, 3), ir.F32)
ONE = ir.IntegerAttr(1)
ATTRIBUTES = {
    "mhlo.broadcast_in_dim": dict(broadcast_dimensions=dense([1, 0])),
    "mhlo.dot_general": dict(dot_dimension_numbers=DotDimensions((), (), (1,), (0,)).attribute()),
    "mhlo.convolution": dict(
        dimension_numbers=ConvDimensions.channels_last(2).attribute(), feature_group_count=ONE, batch_group_count=ONE
    ),
}


def square_program(pattern):
    """A constant that is bound to `high` is 6, and any other is 0."""
    builder = ir.Builder(ir.Block())

    def build(node):
        if not isinstance(node, OpPattern):
            return builder.block.add_argument(SQUARE)
        name = node.definition.name
        if name == "mhlo.constant":
            return builder.value(
                mhlo.ConstantOp(SQUARE, value=ir.DenseElements(SQUARE, 6 * (node.binding.path == "high")))
            )
        operands = [build(each) for each in node.operands or node.definition.operands]
        return builder.value(mhlo.DIALECT.ops[name].create(operands, [SQUARE], ATTRIBUTES.get(name, {})))

    result = build(pattern)
    builder.add(func.ReturnOp([result]))
    type = ir.function_type_of(builder.block.arguments, [result])
    return func.FuncOp(sym_name="match", function_type=type, body=ir.Region(builder.block))
