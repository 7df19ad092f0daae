"""Keeps the types of functions, returns and calls in step with those of their values."""

from qfuse import ir
from qfuse.dialects.func import ops_gen as func

PATTERNS = ir.Patterns()


def update_signature(function: ir.Operation) -> None:
    """Reads a function's type off its one block."""
    assert isinstance(function, func.FuncOp)
    sides = function.body.block.arguments, function.body.block.terminator.operands
    function.function_type = ir.FunctionType(*(tuple(value.type for value in side) for side in sides))


def needs_conversion(op: ir.Operation, types: ir.TypeConverter) -> bool:
    """Whether a func op mentions a type that the converter changes."""
    mentioned = [value.type for value in (*op.operands, *op.results)]
    if isinstance(op, func.FuncOp):
        mentioned = [*op.function_type.inputs, *op.function_type.results]
    return op.name.startswith("func.") and any(types.convert(type) != type for type in mentioned)


@PATTERNS.on(func.FuncOp)
def convert_function(op: func.FuncOp, rewriter: ir.Rewriter) -> ir.Replacement:
    type = op.function_type
    op.function_type = ir.FunctionType(
        *(tuple(map(rewriter.converted_type, side)) for side in (type.inputs, type.results))
    )
    for block in op.body.blocks:
        rewriter.convert_arguments(block)
    return op


@PATTERNS.on(func.ReturnOp, func.CallOp)
def convert_operands_and_results(op: ir.Operation, rewriter: ir.Rewriter) -> ir.Replacement:
    types = [rewriter.converted_type(result.type) for result in op.results]
    return rewriter.add(op.create(map(rewriter.converted, op.operands), types, op.attributes)).results
