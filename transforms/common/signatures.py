"""Keeps the types of functions, returns and calls in step with those of their values."""

from qfuse import ir
from qfuse.dialects.func import ops_gen as func

PATTERNS = ir.Patterns()


def update_signature(function: ir.Operation) -> None:
    """Reads a function's type off its one block."""
    assert isinstance(function, func.FuncOp)
    function.function_type = ir.function_type_of(function.body.block.arguments, function.body.block.terminator.operands)


def needs_conversion(op: ir.Operation, converter: ir.TypeConverter, dialects: tuple[str, ...] = ()) -> bool:
    """Whether it is an op of `func` or of these dialects, and mentions a type that the converter changes."""
    if op.name.partition(".")[0] not in ("func", *dialects):
        return False
    types = ir.types_of((*op.operands, *op.results))
    if isinstance(op, func.FuncOp):
        types = op.function_type.inputs + op.function_type.results
    return any(converter.convert(type) != type for type in types)


@PATTERNS.on(func.FuncOp)
def convert_function(op: func.FuncOp, rewriter: ir.Rewriter) -> ir.Replacement:
    op.function_type = op.function_type.converted(rewriter.converted_type)
    for block in op.body.blocks:
        rewriter.convert_arguments(block)
    return op


@PATTERNS.on(func.ReturnOp, func.CallOp)
def convert_operands_and_results(op: ir.Operation, rewriter: ir.Rewriter) -> ir.Replacement:
    types, regions = (
        [rewriter.converted_type(result.type) for result in op.results],
        [each.take() for each in op.regions],
    )
    for block in (block for region in regions for block in region.blocks):
        rewriter.convert_arguments(block)
    return rewriter.add(op.create(map(rewriter.converted, op.operands), types, op.attributes, regions)).results
