"""A function of kernels on tensors in; the same on buffers of bounded size out, with no tensor left.

The new function takes its inputs, then a buffer for each output, then its state, and returns nothing.
Scalars travel in buffers of rank 0.
"""

from qfuse import ir
from qfuse.dialects.arith.trace import as_value
from qfuse.dialects.func import interface
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.kernel import convention
from qfuse.dialects.kernel.parts import kernels_in
from qfuse.dialects.memref import ops_gen as memref
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import empty
from qfuse.transforms.bufferize import buffers, regions, tensors
from qfuse.transforms.bufferize.buffers import is_tensor
from qfuse.transforms.bufferize.converter import Converter
from qfuse.transforms.bufferize.memory import Bounded
from qfuse.transforms.bufferize.sizes import Sizes


def bufferize_kernels(function: ir.Operation) -> None:
    assert isinstance(function, func.FuncOp)
    memory, block, state = Bounded(), function.body.block, convention.state_of(function)
    _forget_shapes(function, memory.sizes)
    converter = Converter(function, memory, {**tensors.CONVERSIONS, **regions.CONVERSIONS})

    old_arguments, returned = list(block.arguments), block.terminator
    inputs, outputs = len(old_arguments) - len(state), len(returned.operands) - len(state)
    types = [_buffer_type(value, function) for value in (*old_arguments[:inputs], *returned.operands)]
    block.arguments = list(filter(is_tensor, old_arguments))
    arguments, homes = [block.add_argument(type) for type in types], []
    builder = ir.Builder(block, block.first, function.location)
    for old, new in zip(old_arguments, [*arguments[:inputs], *arguments[inputs + outputs :]], strict=True):
        if is_tensor(old):
            homes.append(new)
        else:
            old.replace_uses(new if buffers.is_buffer(old) else builder.value(memref.LoadOp(new, [])))
    for value, target in zip(returned.operands[:outputs], arguments[inputs:], strict=False):
        if is_tensor(value) and value not in old_arguments:
            converter.place.homes.setdefault(value, target)

    converter.enter(block, homes)
    converter.assign(ir.Builder.before(returned), returned.operands, arguments[inputs:])
    block.end_with(func.ReturnOp([]))
    converter.finish()
    for op in function.walk():
        if isinstance(op, memref.SubviewOp) and ir.DYNAMIC in buffers.layout_of(op.result).strides:
            raise ir.Error("a slice with a dynamic stride cannot be compiled", op.location)
    function.function_type = ir.FunctionType(tuple(types), ())
    function.res_attrs = None
    function.arg_attrs = (
        *(ir.Dictionary(),) * (inputs + outputs),
        *(ir.Dictionary.of({interface.STATE: each}) for each in state),
    )


def _forget_shapes(function: ir.Operation, sizes: Sizes) -> None:
    """Removes the uses that need only a tensor's shape, so that each remaining use reads its elements."""
    for op in list(function.walk()):
        if isinstance(op, tensor.DimOp) and op.index.constant is not None:
            op.replace_with([as_value(ir.Builder.before(op), sizes.of(op.source)[int(op.index.constant)])])
    for op in kernels_in(function):
        if op.results and not isinstance(op.output.owner, tensor.EmptyOp):
            op.set_operand(
                len(op.operands) - 1, empty(ir.Builder.before(op), sizes.of(op.output), op.output.shaped.element)
            )
    ir.erase_dead_ops(function)


def _buffer_type(value: ir.Value, function: ir.Operation) -> ir.MemRefType:
    type = value.type
    if isinstance(type, ir.UnrankedType) or (isinstance(type, ir.ShapedType) and not type.is_static):
        raise function.error(f"needs static shapes for its inputs and outputs, but has a '{type}'")
    if isinstance(type, ir.MemRefType):
        return type
    return ir.MemRefType(type.shape if isinstance(type, ir.ShapedType) else (), ir.element_type(type))
