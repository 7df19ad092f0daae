"""Makes ops on tensors of unknown rank work on vectors, and spells out the shapes that this takes."""

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar, as_value
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.declarations import BINARY, MHLO_UNARY, UNARY
from qfuse.dialects.scf.builders import for_loop
from qfuse.dialects.shape import ops_gen as shape
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import size_of

# The operands of these all have the result's shape.
_SAME_SHAPES = {f"mhlo.{name}" for name in (*UNARY, *MHLO_UNARY, *BINARY, "compare")}
_LOWERINGS = ir.Patterns()


def _vector(element: ir.Type, length: int = ir.DYNAMIC) -> ir.TensorType:
    return ir.TensorType((length,), element)


def flatten_unranked(function: ir.Operation) -> None:
    for op in list(function.walk()):
        if op.name in _SAME_SHAPES and any(isinstance(each.type, ir.UnrankedType) for each in op.operands):
            builder, type = ir.Builder.before(op), op.results[0].type
            rank = type.rank if isinstance(type, ir.ShapedType) else ir.DYNAMIC
            sizes = builder.value(shape.ShapeOfOp(op.operands[0], _vector(ir.INDEX, rank)))
            count = builder.value(shape.NumElementsOp(sizes))
            length = builder.value(tensor.FromElementsOp([count], _vector(ir.INDEX, 1)))
            operands = [
                builder.value(mhlo.DynamicReshapeOp(value, length, _vector(ir.element_type(value.type))))
                for value in op.operands
            ]
            flat = builder.value(op.create(operands, [_vector(ir.element_type(type))], op.attributes))
            op.replace_with([builder.value(mhlo.DynamicReshapeOp(flat, sizes, type))])


def lower_shapes(function: ir.Operation) -> None:
    ir.convert(function, ir.ConversionTarget(illegal=("shape",)), _LOWERINGS)


@_LOWERINGS.on(shape.ShapeOfOp)
def _shape_of(op: shape.ShapeOfOp, builder: ir.Rewriter) -> ir.Replacement:
    body = ir.Block([ir.INDEX])
    inner = builder.inside(body)
    inner.add(tensor.YieldOp(inner.value(tensor.DimOp(op.source, body.arguments[0]))))
    rank = [] if op.result.shaped.is_static else [builder.value(tensor.RankOp(op.source))]
    return builder.value(tensor.GenerateOp(rank, op.result.type, body=ir.Region(body)))


@_LOWERINGS.on(shape.NumElementsOp)
def _num_elements(op: shape.NumElementsOp, builder: ir.Rewriter) -> ir.Replacement:
    def multiply(inner: ir.Builder, axis: ir.Value, product: ir.Value) -> list[ir.Value]:
        return [(Scalar(inner, product) * inner.value(tensor.ExtractOp(op.shape, [axis]))).value]

    return for_loop(builder, 0, size_of(builder, op.shape, 0), 1, [as_value(builder, 1)], multiply)
