"""What a model takes and gives, and the checks on a call's arguments."""

from __future__ import annotations

import collections
import importlib
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qfuse import ir
from qfuse.api import quantization
from qfuse.dialects.func import interface
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.kernel import convention
from qfuse.ir.sizes import substitute
from qfuse.transforms.shapes.ranks import ANY_RANK

Shapes = tuple[tuple[int, ...], ...]


def as_array(value: Any) -> Any:
    """A view of an object that offers its memory by DLPack or as a buffer. Anything else stays as it is."""
    if isinstance(value, np.ndarray | np.generic):
        return value
    if hasattr(value, "__dlpack__"):
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError) as error:
            raise ir.Error(f"cannot read this {type(value).__name__} as an array: {error}") from None
    try:
        return np.asarray(memoryview(value))
    except TypeError:
        return value


def _bfloat16() -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError:
        raise ir.Error("inputs and outputs of bfloat16 need the ml_dtypes package: pip install ml_dtypes") from None
    return dtype


def _shape(type: ir.Type) -> tuple[int, ...]:
    return tuple(-1 if size == ir.DYNAMIC else size for size in type.shape) if isinstance(type, ir.ShapedType) else ()


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output. A size of -1 is free. `scale` and `zero_point` are None unless it is quantized.

    With `any_rank`, the length of `shape` is free too.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scale: float | tuple[float, ...] | None = None
    zero_point: int | tuple[int, ...] | None = None
    any_rank: bool = False
    # For each axis, the name of its free size or None. That of an output may be an expression, such as "past + length".
    size_names: tuple[str | None, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "size_names", self.size_names or (None,) * len(self.shape))

    @staticmethod
    def of(name: str, type: ir.Type, attrs: ir.Dictionary) -> TensorSpec:
        names = tuple(
            getattr(each, "value", None) or None for each in getattr(attrs.get(interface.SIZE_NAMES), "items", ())
        )
        shape = tuple(-1 if name else size for size, name in itertools.zip_longest(_shape(type), names))
        if isinstance(free := attrs.get(interface.FREE_SHAPE), ir.DenseArray):
            shape = free.values
        element, any_rank = ir.element_type(type), attrs.get(ANY_RANK) is not None
        any_rank |= isinstance(type, ir.UnrankedType)
        if not isinstance(element, ir.QuantizedType):
            is_bfloat16 = isinstance(held := attrs.get(interface.TYPE), ir.Type) and ir.element_type(held) == ir.BF16
            return TensorSpec(name, shape, _bfloat16() if is_bfloat16 else type.dtype, None, None, any_rank, names)
        if element.axis is None:
            return TensorSpec(name, shape, type.dtype, element.scales[0], element.zero_points[0], any_rank, names)
        return TensorSpec(name, shape, type.dtype, element.scales, element.zero_points, any_rank, names)

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}{'[*]' if self.any_rank else list(self.shape)}"

    def quantize(self, real: ArrayLike) -> ir.Array:
        """The integers that stand for these real numbers."""
        return quantization.quantize(self, real)

    def dequantize(self, stored: ArrayLike) -> ir.Array:
        """The real numbers that these integers stand for."""
        return quantization.dequantize(self, stored)

    def admits(self, shape: Sequence[int]) -> bool:
        return self.any_rank or interface.admits(self.shape, shape)

    def check(self, value: object) -> ir.Array:
        """The value as a contiguous, aligned array. It is never cast: that would hide a missing quantization."""
        if not isinstance(value, np.ndarray | np.generic):
            raise ir.Error(f"expected a NumPy array for {self}, but got a {type(value).__name__}")
        if not self.admits(value.shape) or value.dtype.newbyteorder("=") != self.dtype:
            real = value.dtype.kind == "f" and self.scale is not None
            hint = "; in Python, `model.inputs[i].quantize(x)` converts real numbers" if real else ""
            raise ir.Error(f"expected {self}, but got {value.dtype}{list(value.shape)}{hint}")
        return np.require(value, self.dtype, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"]).view(self.dtype)


@dataclass(frozen=True)
class Signature:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    # The sizes that the function itself has, numbers or free sizes, where `inputs` and `outputs` have -1.
    input_shapes: Shapes
    output_shapes: Shapes
    # The positions of the inputs that are updated in place.
    written: tuple[int, ...]
    # Whether the inputs' order means nothing, so that a swap of two alike ones would go unnoticed.
    unordered: bool
    # What it keeps from one call to the next, under distinct names.
    state: tuple[TensorSpec, ...]
    # Those of its free sizes. Compiling the function adds to their conditions.
    unknowns: ir.Unknowns | None = None
    # Why some of the model's free sizes are numbers here, if they are.
    fixed_because: str = ""
    # Whether it takes only small batches, as large ones are faster all at once.
    better_together: bool = False
    # If the function is only a stage of its model: the model's outputs, and whether its own first one holds sizes.
    final_outputs: tuple[TensorSpec, ...] = ()
    gives_sizes: bool = False

    @staticmethod
    def of(function: func.FuncOp) -> Signature:
        state = len(convention.state_of(function))
        inputs, outputs = (
            types[: len(types) - state] for types in (function.function_type.inputs, function.function_type.results)
        )

        final = getattr(function.attributes.get(interface.FINAL_RESULTS), "items", ())

        def specs(
            types: Sequence[ir.Type], attrs: Sequence[ir.Dictionary] | None, prefix: str
        ) -> tuple[TensorSpec, ...]:
            names = interface.names_of(attrs, len(types), prefix)
            return tuple(map(TensorSpec.of, names, types, attrs or [ir.Dictionary()] * len(types)))

        return Signature(
            specs(inputs, function.arg_attrs, "input"),
            specs(outputs, function.res_attrs, "output"),
            tuple(_shape(type) for type in inputs),
            tuple(_shape(type) for type in outputs),
            tuple(index for index, type in enumerate(inputs) if isinstance(type, ir.MemRefType)),
            interface.UNORDERED in function.attributes,
            _state_specs(function),
            ir.unknowns_of(function),
            getattr(function.attributes.get(interface.FIXED_BECAUSE), "value", ""),
            final_outputs=specs([port.get(interface.TYPE) for port in final], final, "output"),
            gives_sizes=interface.GIVES_SIZES in function.attributes,
        )

    @property
    def stateful(self) -> bool:
        return bool(self.state)

    @cached_property
    def fixed_names(self) -> frozenset[str]:
        """The names of the sizes that the model leaves free, but that this function has as numbers."""
        axes = (zip(s.size_names, shape, strict=False) for s, shape in zip(self.inputs, self.input_shapes, strict=True))
        names = frozenset(name for pairs in axes for name, size in pairs if name and ir.is_fixed(size))
        return names if self.fixed_because else frozenset()

    def values_for(self, shapes: Shapes) -> dict[str, int]:
        """The value of each unknown in a call with inputs of these shapes."""
        pairs = itertools.chain(*map(zip, self.input_shapes, shapes))
        return self.unknowns.values_from(pairs) if self.unknowns else {}

    def example_shapes(self) -> Shapes:
        """Input shapes that the function takes. A size that it knows nothing of, a -1, becomes 1."""
        values = self.unknowns.example_values() if self.unknowns else {}
        return tuple(tuple(abs(substitute(size, values)) for size in shape) for shape in self.input_shapes)

    def misfit(self, shapes: Shapes) -> str | None:
        """Why the function does not take inputs of these shapes, if it does not."""
        if list(map(len, shapes)) != list(map(len, self.input_shapes)):
            return "the rank of an input is new"
        values = self.values_for(shapes)
        if broken := self.unknowns and self.unknowns.broken_by(values):
            return broken
        for spec, stated, shape in zip(self.inputs, self.input_shapes, shapes, strict=True):
            for axis, (name, size, actual) in enumerate(zip(spec.size_names, stated, shape, strict=False)):
                if (wanted := substitute(size, values)) != actual:
                    needed = f"{size} = {wanted}" if size != wanted else wanted
                    return f"the size {name!r} is {actual} in axis {axis} of {spec.name!r}, but must be {needed}"
        return None if self.unknowns or shapes == self.input_shapes else "the shape of an input is new"

    @cached_property
    def most_positional(self) -> int:
        """How many leading inputs may be passed by position."""
        kinds = [(spec.shape, spec.dtype) for spec in self.inputs]
        return next((index for index, kind in enumerate(kinds) if self.unordered and kinds.count(kind) > 1), len(kinds))

    @cached_property
    def result_type(self) -> Callable[..., Any]:
        """What makes the result of a function that has several outputs. That of a whole model is a named tuple."""
        if self.final_outputs:
            return lambda *arrays: Unfinished(self, arrays)
        return _result_type(tuple(re.sub(r"\W", "_", spec.name) for spec in self.outputs))

    def order(self, positional: Sequence[object], named: Mapping[str, object]) -> list[Any]:
        """A call's arguments, in the order of `inputs`."""
        rest = [spec.name for spec in self.inputs[len(positional) :]]
        if len(positional) > len(self.inputs) or sorted(named) != sorted(rest):
            given = ", ".join([f"{len(positional)} by position", *map(repr, named)])
            raise ir.Error(f"expected the inputs ({', '.join(map(str, self.inputs))}), but got {given}")
        if len(positional) > self.most_positional:
            names = ", ".join(spec.name for spec in self.inputs[self.most_positional :])
            raise ir.Error(f"pass these inputs by name, as some of them could be swapped unnoticed: {names}")
        return [*positional, *(named[name] for name in rest)]

    def check(self, given: Sequence[Any]) -> list[ir.Array]:
        arrays = list(map(TensorSpec.check, self.inputs, given))
        for position in self.written:
            if not given[position].flags.writeable:
                raise ir.Error(f"{self.inputs[position].name} is updated in place, so it must be a writable array")
            for other, array in enumerate(given):
                if other == position or not np.may_share_memory(array, given[position]):
                    continue
                if other not in self.written:
                    # A tensor is a value: it keeps what it held when the call began.
                    arrays[other] = arrays[other].copy()
                elif not np.may_share_memory(array, arrays[other]) and np.shares_memory(array, given[position]):
                    name = self.inputs[other].name
                    raise ir.Error(f"{name} overlaps another buffer, so it must be contiguous, aligned and native")
        return arrays

    def fits_exactly(self, given: Sequence[Any]) -> bool:
        kinds = [each.dtype.str if isinstance(each, np.ndarray) else None for each in given]
        return kinds == [spec.dtype.str for spec in self.inputs] and not self.misfit(tuple(a.shape for a in given))

    def pack(self, outputs: Sequence[ir.Array]) -> Any:
        return outputs[0] if len(outputs) == 1 else self.result_type(*outputs)


class Unfinished(NamedTuple):
    """The result of a stage."""

    signature: Signature
    arrays: Sequence[ir.Array]


def _state_specs(function: func.FuncOp) -> tuple[TensorSpec, ...]:
    attrs = [each for each in function.arg_attrs or () if each.get(interface.STATE) is not None]
    names = interface.names_of(attrs, len(attrs), "state")
    if len(set(names)) < len(names):
        names = interface.names_of(None, len(attrs), "state")
    values = (value.array for value in convention.state_of(function))
    return tuple(TensorSpec(name, array.shape, array.dtype) for name, array in zip(names, values, strict=True))


@lru_cache(maxsize=256)
def _result_type(fields: tuple[str, ...]) -> type[Any]:
    made = collections.namedtuple("Outputs", fields, rename=True)  # type: ignore[misc]
    setattr(made, "__reduce__", lambda outputs: (unpickle_outputs, (fields, tuple(outputs))))  # noqa: B010
    return made


def unpickle_outputs(fields: tuple[str, ...], arrays: Sequence[ir.Array]) -> Any:
    """What the pickled result of a model with several outputs calls."""
    return _result_type(fields)(*arrays)


# Pickles name it `qfuse.unpickle_outputs`, wherever it lives.
unpickle_outputs.__module__ = "qfuse"
