"""Proves that a TOSA function treats each sample of a batch on its own.

A value is batched if it depends on an argument. The proof is that each one holds the samples one after another along
its first axis: that axis doubles with the batch size, no other changes, and no op reorders or mixes along it.
"""

from typing import Any

from qfuse import ir
from qfuse.transforms.shapes.specialize import specialize

# Any other operand, such as a weight or a table, is shared by all samples.
_PER_SAMPLE = frozenset({"input", "input1", "input2", "input3", "a", "b", "values", "values_in", "indices"})


def is_batchwise(declared: Any, single: Any) -> bool:
    """`single` is the function `declared`, specialized."""
    arguments, results = single.body.block.arguments, single.body.block.terminator.operands
    free = all(getattr(type, "shape", ())[:1] == (ir.DYNAMIC,) for type in declared.function_type.inputs)
    tensors = all(isinstance(value.type, ir.TensorType) and value.shape[:1] == (1,) for value in (*arguments, *results))
    if not (arguments and free and tensors and all(map(_is_understood, declared.body.block))):
        return False
    double = declared.clone()
    try:
        specialize(double, [(2, *argument.shape[1:]) for argument in arguments])
    except ir.Error:
        return False
    batched = set(arguments)
    for op, twin in zip(single.body.block, double.body.block, strict=True):
        if op is single.body.block.last or batched.isdisjoint(op.operands):
            continue
        if not _keeps_samples_apart(op, batched) or not _doubles(op.results[0].type, twin.results[0].type):
            return False
        batched.update(op.results)
    return batched.issuperset(results)


def _is_understood(op: ir.Operation) -> bool:
    """`tosa.dim` would let results depend on the batch size."""
    return op.name in ("func.return", "arith.constant") or (op.name.startswith("tosa.") and op.name != "tosa.dim")


def _doubles(single: ir.Type, double: ir.Type) -> bool:
    shape: tuple[int, ...] = getattr(single, "shape", ())
    return bool(shape) and ir.DYNAMIC not in shape and getattr(double, "shape", ()) == (2 * shape[0], *shape[1:])


def _keeps_samples_apart(op: Any, batched: set[ir.Value]) -> bool:
    shared = [value for name in op.DEFINITION.operands.keys() - _PER_SAMPLE for value in op.group(name)]
    moves_first_axis = getattr(op, "axis", None) == 0 or getattr(op, "perms", (0,))[:1] != (0,)
    repeats = op.name == "tosa.tile" and op.output.shape[:1] != op.input1.shape[:1]
    return batched.isdisjoint(shared) and not moves_first_axis and not repeats
