"""Merges chains of elementwise `linalg.generic` ops, so that what lies between them is never stored."""

import math

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.linalg.structure import shape_of
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.transforms.fusion.body import BodyBuilder, inverse, is_elementwise, is_splat, turns

# Bodies stop growing here. It keeps the work linear in the length of a chain, and the generated code small.
_MOST_OPS = 256
# How many loop nests to look back through for a reduction.
_LONGEST_EPILOGUE = 32
# Likewise for the tensors that a mask is made of.
_LONGEST_TABLE = 12


def fuse_elementwise_ops(function: ir.Operation) -> None:
    # Consumers go first. A chain that must be cut is then cut at a narrow value, not at a wide step after it.
    for op in reversed(list(function.walk())):
        consumer = op if isinstance(op, linalg.GenericOp) and op.parent and is_elementwise(op) else None
        while consumer:
            consumer = _absorb_producers(consumer)
    ir.erase_dead_ops(function)


def is_accumulator(value: ir.Value) -> bool:
    op = value.owner
    return isinstance(op, linalg.GenericOp) and "reduction" in op.iterator_types and len(value.users) == 1


def _reductions_read(op: ir.Operation) -> int:
    """How many operands could make this op their epilogue. It can be that of only one."""
    return sum(map(is_accumulator, _read_once(op)))


def _read_once(op: ir.Operation) -> list[ir.Value]:
    """The operands that are not broadcast. An op is no epilogue of what it reads several times."""
    size = math.prod(op.results[0].shape)
    return [value for value in dict.fromkeys(op.operands) if math.prod(shape_of(value)) == size]


def _narrowest(value: ir.Value, depth: int = _LONGEST_EPILOGUE) -> int:
    """The fewest bytes an element has on its way here from a reduction that feeds nothing else. 0 if there is none."""
    op = value.owner
    if is_accumulator(value):
        return value.type.dtype.itemsize
    if not depth or not isinstance(op, linalg.GenericOp) or not is_elementwise(op) or len(value.users) != 1:
        return 0
    return min(value.type.dtype.itemsize, max((_narrowest(each, depth - 1) for each in _read_once(op)), default=0))


def _stored_operands(consumer: linalg.GenericOp) -> set[ir.Value]:
    """Where several reductions meet, all but one must be stored, and so must one that is transposed.

    Each is, at the narrowest step of its epilogue.
    """
    widths = {value: width for value in reversed(consumer.inputs) if (width := _narrowest(value))}
    kept = max(
        (value for value in widths if not turns(consumer, value)),
        key=lambda value: (is_accumulator(value), widths[value]),
        default=None,
    )
    return {value for value, width in widths.items() if value is not kept and width == value.type.dtype.itemsize}


def has_two_lengths(value: ir.Value) -> bool:
    return sum(isinstance(size, ir.FreeSize) for size in shape_of(value)[-2:]) == 2


def _is_table_of_pairs(value: ir.Value, depth: int = _LONGEST_TABLE) -> bool:
    """Whether it pairs two free lengths, as a causal mask does, and is made of what has only one.

    Each reader computes it again, since stored it would take memory that grows with their product.
    """
    op = value.owner
    if not (depth and has_two_lengths(value) and isinstance(op, linalg.GenericOp) and is_elementwise(op)):
        return False
    pair = frozenset().union(*(result.dimensions for result in op.indexing_maps[-1].results[-2:]))
    paired = (each for each, map in zip(op.inputs, op.indexing_maps, strict=False) if pair <= map.dimensions)
    # Looking each pair up again would cost too much.
    lookups = (inner for inner in op.body.block if isinstance(inner, tensor.ExtractOp))
    return all(map(_reads_a_run, lookups)) and all(_is_table_of_pairs(each, depth - 1) for each in paired)


def _reads_a_run(lookup: tensor.ExtractOp) -> bool:
    """Whether its indices are only sums and differences of counters, so that neighbours read neighbours."""

    def is_plain(op: object) -> bool:
        is_sum = isinstance(op, arith.AddiOp | arith.SubiOp) and all(is_plain(each.owner) for each in op.operands)
        return is_sum or isinstance(op, linalg.IndexOp | arith.ConstantOp)

    return all(is_plain(index.owner) for index in lookup.indices)


def _is_shifted_tensor(value: ir.Value) -> bool:
    """Whether it is a stored tensor less a broadcast one, as in a norm. Subtracting again beats storing it."""
    op = value.owner
    assert isinstance(op, linalg.GenericOp)
    whole, steps = [each for each in _read_once(op) if each in op.inputs], list(op.body.block)
    is_shift = len(steps) == 2 and isinstance(steps[0], arith.SubfOp) and len(whole) == 1 and len(whole[0].users) > 1
    return is_shift and all(is_elementwise(user) and value in _read_once(user) for user in value.users)


def _fusable_producers(consumer: linalg.GenericOp) -> set[ir.Value]:
    chosen: set[ir.Value] = set()
    reductions, size = _reductions_read(consumer), len(list(consumer.body.block))
    maps, stored = list(zip(consumer.inputs, consumer.indexing_maps, strict=False)), _stored_operands(consumer)
    for operand, map in reversed(dict.fromkeys(maps)):
        producer = operand.owner
        if not isinstance(producer, linalg.GenericOp) or not is_elementwise(producer) or operand in stored:
            continue
        ops = len(list(producer.body.block))
        # Through a broadcast, or through two maps, the producer would compute each element several times.
        once = (
            inverse(map)
            and operand.users == [consumer]
            and all(other == map for value, other in maps if value is operand)
        )
        if (
            (once or ops == 1 or _is_shifted_tensor(operand) or _is_table_of_pairs(operand))
            and reductions + _reductions_read(producer) <= max(reductions, 1)
            and size + ops <= _MOST_OPS
        ):
            chosen.add(operand)
            reductions, size = reductions + _reductions_read(producer), size + ops
    return chosen


def _absorb_producers(consumer: linalg.GenericOp) -> linalg.GenericOp | None:
    """The op that replaces the consumer, or None if there is nothing to absorb."""
    fused = _fusable_producers(consumer)
    if not fused and not any(map(is_splat, consumer.inputs)):
        return None
    body = BodyBuilder(consumer.location, linalg.IndexOp)
    inlined: dict[tuple[ir.Value, ir.AffineMap], ir.Value] = {}

    def element(operand: ir.Value, map: ir.AffineMap) -> ir.Value:
        if operand not in fused:
            return body.element(operand, map)
        if (operand, map) not in inlined:
            producer = operand.owner
            assert isinstance(producer, linalg.GenericOp)
            to_loops = inverse(producer.indexing_maps[-1])
            assert to_loops
            (inlined[operand, map],) = body.inline(producer, to_loops.compose(map), body.element)
        return inlined[operand, map]

    (result,) = body.inline(consumer, ir.AffineMap.identity(len(consumer.iterator_types)), element)
    replacement = body.as_generic(ir.Builder.before(consumer), result, consumer.outputs[0], consumer.indexing_maps[-1])
    consumer.replace_with(replacement.results)
    for operand in fused:
        if isinstance(operand.owner, ir.Operation) and not operand.uses:
            operand.owner.erase()
    return replacement
