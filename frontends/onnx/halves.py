"""Runs ONNX's operators on 16-bit floats in float32.

As in ONNX Runtime on a CPU, a result that goes on to another operator is not rounded on the way.
"""

from collections.abc import Callable, Sequence

import onnx

from qfuse import ir
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.frontends.onnx.tensors import type_name

Inputs = Sequence[Tensor | None]
# These take a tensor as it is stored.
_TYPED = ("If", "Loop", "Scan", "Identity", "BitCast", "EyeLike")
# These say themselves what type their result has.
_CASTS = ("Cast", "CastLike")
# These only move elements. A table that they read stays small.
_MOVES = ("Gather", "GatherND", "GatherElements", "Slice", "Transpose", "Reshape")


def _is_half(x: Tensor | None) -> bool:
    return x is not None and isinstance(x.element, ir.FloatType) and x.element.width == 16


class Halves:
    def __init__(self) -> None:
        self._unrounded: dict[ir.Value, Tensor] = {}

    def call(
        self,
        node: onnx.NodeProto,
        schema: onnx.defs.OpSchema | None,
        inputs: Inputs,
        build: Callable[[Inputs], Sequence[Tensor]],
    ) -> Sequence[Tensor]:
        half, first = next(filter(_is_half, inputs), None), next(iter(inputs), None)
        is_stored = node.op_type in _MOVES and first and first.value not in self._unrounded
        if not half or is_stored or node.op_type in _TYPED:
            return build(inputs)
        if node.op_type in _CASTS:
            (cast,), unrounded = build(inputs), first and self._unrounded.get(first.value)
            return [unrounded if unrounded and cast.element == ir.F32 else cast]
        results = list(build(list(map(self._widened, inputs))))
        for position, result in enumerate(results):
            if (
                result
                and result.element == ir.F32
                and (element := _declared(node, schema, inputs, position, half.element))
            ):
                results[position] = result.to(element)
                self._unrounded[results[position].value] = result
        return results

    def _widened(self, x: Tensor | None) -> Tensor | None:
        if x and x.element == ir.BF16 and x.constant is not None:
            return x.like(x.constant, ir.F32)
        return self._unrounded.get(x.value) or x.to(ir.F32) if x and _is_half(x) else x


def _declared(
    node: onnx.NodeProto, schema: onnx.defs.OpSchema | None, inputs: Inputs, position: int, half: ir.Type
) -> ir.Type | None:
    """The type of a float output, if it has 16 bits."""
    if any(each.name == "output_dtype" and each.i == onnx.TensorProto.FLOAT for each in node.attribute):
        return None
    if schema is None:
        return half
    formal = schema.outputs[min(position, len(schema.outputs) - 1)]
    alike = [x for x, own in zip(inputs, schema.inputs, strict=False) if x and own.type_str == formal.type_str]
    if alike:
        return alike[0].element if _is_half(alike[0]) else None
    return half if position == 0 and type_name(half) in formal.types else None
