"""Functions with a length: one size that arrives at run time, and for which every `?` in their types stands.

    func.func @main(%length: index, %x: tensor<1x128xf32>) -> tensor<1x128xf32> attributes {qfuse.capacity = 128}

The first argument, moved into [SHORTEST, capacity], is the length. The other arguments and the results have room
for the capacity, and only their first elements count.
"""

from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.trace import Scalar, as_value
from qfuse.dialects.func import interface
from qfuse.dialects.tensor import ops_gen as tensor


def function_with_length(block: ir.Block | None) -> ir.Operation | None:
    """The function around a block, if it has a length."""
    op = block.parent.parent if block and block.parent else None
    while op and not interface.lengths_of(op):
        op = op.parent_op
    return op


def add_length(function: ir.Operation, capacity: int) -> None:
    """To a function that is still empty."""
    builder = ir.Builder(function.regions[0].block, None, function.location)
    Scalar(builder, builder.block.add_argument(ir.INDEX)).clip(interface.SHORTEST, capacity)
    function.attributes[interface.CAPACITY] = ir.IntegerAttr(capacity)


def set_capacity(function: ir.Operation, capacity: int) -> None:
    """The caller sees to the types of the arguments and the results."""
    at_most = _limit(function)
    at_most.set_operand(1, as_value(ir.Builder.before(at_most), capacity))
    function.attributes[interface.CAPACITY] = ir.IntegerAttr(capacity)


def _limit(function: ir.Operation) -> ir.Operation:
    arguments = function.regions[0].block.arguments
    floors = (op for value in arguments[:1] for op in value.users if isinstance(op, arith.MaxsiOp))
    if not (
        limit := next((user for op in floors for user in op.result.users if isinstance(user, arith.MinsiOp)), None)
    ):
        raise function.error("has a capacity, so it must move its first argument into range")
    return limit


def length_of(builder: ir.Builder) -> ir.Value:
    function = function_with_length(builder.block)
    if not function:
        raise ir.Error("a tensor needs a static shape here", builder.location)
    return _limit(function).results[0]


def sizes_for(builder: ir.Builder, shape: Sequence[int]) -> list[mixed.Size]:
    return [length_of(builder) if size == ir.DYNAMIC else size for size in shape]


def greatest_shape(value: ir.Value) -> tuple[int, ...]:
    """At the capacity. Outside a function with a length, dynamic sizes stay as they are."""
    function = function_with_length(value.block)
    capacity = interface.lengths_of(function)[-1] if function else ir.DYNAMIC
    return tuple(capacity if size == ir.DYNAMIC else size for size in value.shape)


def shape_tensor(builder: ir.Builder, shape: Sequence[int]) -> ir.Value:
    """The operand that gives an op this dynamic shape. A function has one of each, at its top."""
    length, wanted = length_of(builder), [None if size == ir.DYNAMIC else size for size in shape]
    for op in length.users:
        if isinstance(op, tensor.FromElementsOp) and [size.constant for size in op.operands] == wanted:
            return op.result
    assert isinstance(length.owner, ir.Operation)
    top = ir.Builder.after(length.owner)
    sizes = [as_value(top, size) for size in sizes_for(builder, shape)]
    return top.value(tensor.FromElementsOp(sizes, ir.TensorType((len(shape),), ir.INDEX)))
