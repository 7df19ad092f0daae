"""What a model takes and gives, and the checks on a call's arguments."""

from __future__ import annotations

import collections
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.func import interface
from qfuse.dialects.func import ops_gen as func


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output. A size of -1 is free. `scale` and `zero_point` are None unless it is quantized."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scale: float | tuple[float, ...] | None = None
    zero_point: int | tuple[int, ...] | None = None

    @staticmethod
    def of(name: str, type: ir.Type) -> TensorSpec:
        shape = tuple(max(size, -1) for size in type.shape) if isinstance(type, ir.ShapedType) else ()
        element = ir.element_type(type)
        if not isinstance(element, ir.QuantizedType):
            return TensorSpec(name, shape, type.dtype)
        if element.axis is None:
            return TensorSpec(name, shape, type.dtype, element.scales[0], element.zero_points[0])
        return TensorSpec(name, shape, type.dtype, element.scales, element.zero_points)

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}{list(self.shape)}"

    def check(self, value: object) -> ir.Array:
        """The value as a contiguous, aligned array. It is never cast: that would hide a missing quantization."""
        if not isinstance(value, np.ndarray | np.generic):
            raise ir.Error(f"expected a NumPy array for {self}, but got a {type(value).__name__}")
        fits = value.ndim == len(self.shape) and all(
            size in (-1, actual) for size, actual in zip(self.shape, value.shape, strict=True)
        )
        if not fits or value.dtype.newbyteorder("=") != self.dtype:
            raise ir.Error(f"expected {self}, but got {value.dtype}{list(value.shape)}")
        return np.require(value, self.dtype, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"]).view(self.dtype)


@dataclass(frozen=True)
class Signature:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    # Whether the inputs' order means nothing, so that a swap of two alike ones would go unnoticed.
    unordered: bool = False

    @staticmethod
    def of(function: func.FuncOp) -> Signature:
        type = function.function_type
        inputs = interface.names_of(function.arg_attrs, len(type.inputs), "input")
        outputs = interface.names_of(function.res_attrs, len(type.results), "output")
        return Signature(
            tuple(map(TensorSpec.of, inputs, type.inputs)),
            tuple(map(TensorSpec.of, outputs, type.results)),
            interface.UNORDERED in function.attributes,
        )

    @cached_property
    def most_positional(self) -> int:
        """How many leading inputs may be passed by position."""
        kinds = [(spec.shape, spec.dtype) for spec in self.inputs]
        return next((index for index, kind in enumerate(kinds) if self.unordered and kinds.count(kind) > 1), len(kinds))

    @cached_property
    def result_type(self) -> type[Any]:
        """The named tuple of a model that has several outputs."""
        fields = [re.sub(r"\W", "_", spec.name) for spec in self.outputs]
        return collections.namedtuple("Outputs", fields, rename=True)

    def bind(self, positional: Sequence[object], named: Mapping[str, object]) -> list[ir.Array]:
        """A call's arguments, checked and in order."""
        rest = [spec.name for spec in self.inputs[len(positional) :]]
        if len(positional) > len(self.inputs) or sorted(named) != sorted(rest):
            given = ", ".join([f"{len(positional)} by position", *map(repr, named)])
            raise ir.Error(f"expected the inputs ({', '.join(map(str, self.inputs))}), but got {given}")
        if len(positional) > self.most_positional:
            names = ", ".join(spec.name for spec in self.inputs[self.most_positional :])
            raise ir.Error(f"pass these inputs by name, as some of them could be swapped unnoticed: {names}")
        return list(map(TensorSpec.check, self.inputs, [*positional, *(named[name] for name in rest)]))

    def pack(self, outputs: Sequence[ir.Array]) -> Any:
        return outputs[0] if len(outputs) == 1 else self.result_type(*outputs)
