"""Runs inputs of many lengths on one program, which takes and gives arrays with room for the longest."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.api.signature import Signature
from qfuse.dialects.func.interface import SHORTEST

Shapes = tuple[tuple[int, ...], ...]
# Few programs serve all lengths, and past the first none has more than four times the room that it needs.
_CAPACITIES = (128, *(2**power for power in range(9, 17)))
# Padding is never computed, but it spreads the elements that count over more memory.
_MOST_PADDED_ELEMENTS = 2**22


def length_in(signature: Signature, shapes: Shapes) -> int | None:
    """The length of inputs of these shapes, if they agree on one and the function does not take it already."""
    if signature.capacity:
        return None
    pairs = zip(signature.inputs, shapes, strict=True)
    found = {size for spec, shape in pairs for axis, size in enumerate(shape) if axis in spec.length_axes}
    return found.pop() if len(found) == 1 and SHORTEST <= min(found) <= _CAPACITIES[-1] else None


def with_room(signature: Signature, shapes: Shapes, capacity: int) -> Shapes:
    return tuple(
        tuple(capacity if axis in spec.length_axes else size for axis, size in enumerate(shape))
        for spec, shape in zip(signature.inputs, shapes, strict=True)
    )


def capacity_for(signature: Signature, shapes: Shapes, length: int) -> int:
    """Large inputs get at most twice the room that they need."""
    capacity = next(capacity for capacity in _CAPACITIES if length <= capacity)
    pairs = zip(signature.inputs, with_room(signature, shapes, capacity), strict=True)
    elements = sum(math.prod(shape) for spec, shape in pairs if spec.length_axes)
    return capacity if elements <= _MOST_PADDED_ELEMENTS else max(1 << (length - 1).bit_length(), 2 * SHORTEST)


def _padded(array: ir.Array, shape: tuple[int, ...]) -> ir.Array:
    if array.shape == shape:
        return array
    padded = np.empty(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def call_padded(signature: Signature, call: Callable[..., Any], arrays: Sequence[ir.Array], length: int) -> Any:
    """Calls a function with a length. The padding may hold anything."""
    results = call(np.array(length, np.int64), *map(_padded, arrays, signature.input_shapes[1:]))
    outputs = [results] if len(signature.outputs) == 1 else list(results)
    for position, spec in enumerate(signature.outputs):
        if spec.length_axes and length < signature.capacity:
            box = tuple(slice(length if axis in spec.length_axes else None) for axis in range(len(spec.shape)))
            outputs[position] = outputs[position][box].copy()
    return signature.pack(outputs)
