"""Functions on tensors in; functions that take and return buffers on the heap out."""

from qfuse import ir
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.memref import ops_gen as memref
from qfuse.transforms.bufferize import buffers, lmhlo, regions, tensors
from qfuse.transforms.bufferize.buffers import is_tensor
from qfuse.transforms.bufferize.converter import Converter
from qfuse.transforms.bufferize.expansions import expand_pads
from qfuse.transforms.bufferize.heap import Heap
from qfuse.transforms.legalize.hlo import control

_HLO_CONTROL_FLOW = ir.ConversionTarget(illegal=("mhlo.while", "mhlo.if", "mhlo.case"))


def bufferize_functions(module: ir.Operation) -> None:
    for function in [op for op in module.walk() if isinstance(op, func.FuncOp)]:
        if any(is_tensor(value) for op in function.walk() for value in op.defined_values):
            _convert_body(function)
        function.function_type = function.function_type.converted(buffers.type_for)


def _convert_body(function: func.FuncOp) -> None:
    ir.convert(function, _HLO_CONTROL_FLOW, control.PATTERNS)
    expand_pads(function)
    conversions = {**tensors.CONVERSIONS, **regions.CONVERSIONS, **lmhlo.CONVERSIONS, func.CallOp: _call}
    converter, block = Converter(function, Heap(), conversions), function.body.block
    pairs = [(old, block.add_argument(buffers.type_for(old.type))) for old in list(block.arguments)]
    for old, new in pairs:
        if not is_tensor(old):
            old.replace_uses(new)
            block.arguments.remove(old)
    converter.enter(block, [new for old, new in pairs if is_tensor(old)])
    builder = ir.Builder.before(block.terminator)
    block.end_with(func.ReturnOp([_passed(converter, builder, value) for value in block.terminator.operands]))
    converter.finish()


def _passed(converter: Converter, builder: ir.Builder, value: ir.Value) -> ir.Value:
    """The value in the type that a signature has for it."""
    buffer, type = converter.contiguous(builder, value), buffers.type_for(value.type)
    return buffer if buffer.type == type else builder.value(memref.CastOp(buffer, type))


def _call(converter: Converter, op: func.CallOp, builder: ir.Builder) -> None:
    arguments = [_passed(converter, builder, value) for value in op.operands]
    call = builder.add(op.create(arguments, [buffers.type_for(result.type) for result in op.results], op.attributes))
    for old, new in zip(op.results, call.results, strict=True):
        if is_tensor(old):
            converter.place.homes[old] = new
        else:
            old.replace_uses(new)
