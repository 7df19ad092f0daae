"""A float model as mhlo, and what each format must offer to be written again with marks."""

import collections
from collections.abc import Mapping
from typing import Any, Literal, Protocol, TypeVar

import numpy as np

from qfuse import ir
from qfuse.api.loading import ModelFile, entry_function
from qfuse.api.pipeline import has_marks
from qfuse.api.quantizer.grids import Grid
from qfuse.api.quantizer.layers import Layer, Table
from qfuse.api.quantizer.weights import Stored
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.trace import repeated
from qfuse.frontends.bfloat16 import drop_rounding
from qfuse.frontends.options import ImportOptions
from qfuse.transforms.common.passes_gen import Inline, SymbolDce
from qfuse.transforms.legalize.hlo.passes_gen import StablehloLegalizeToHlo
from qfuse.transforms.quantize.picking import splat
from qfuse.transforms.quantize.sums import Product

T = TypeVar("T")
Arithmetic = Literal["Add", "Sub", "Mul", "Div", "Max"]
ALREADY_QUANTIZED = "the model is already quantized; start from its float original"


class Editor(Protocol[T]):
    """Adds ops to a copy of a model. A `T` is one of its tensors, and a value is one of the float model's."""

    def read(self, value: ir.Value) -> T: ...

    def replace(self, value: ir.Value, new: T) -> None:
        """For all the model's own ops that read it."""

    def apply(self, operator: Arithmetic, x: T, y: T | ir.Array) -> T:
        """Operands broadcast as NumPy's do."""

    def row_limits(self, x: T) -> tuple[T, T]:
        """The least and the greatest along the last axis, which stays."""

    def round(self, x: T, grid: Grid) -> T:
        """A mark."""

    def repeat(self, value: ir.Value, operands: Mapping[ir.Value, T]) -> T:
        """The op that gives `value`, on other operands."""

    def weights(self, layer: Layer, given: Stored | ir.Array) -> T:
        """They are in the layer's own layout. Later layers may read them too."""

    def product(self, layer: Layer, x: T, weights: T, bias: ir.Array | None) -> T: ...

    def look_up(self, table: Table, rows: Stored, columns: ir.Array) -> T:
        """In a table whose elements have the scale of their row, times that of their column."""

    def finish(self) -> bytes: ...


class Source(Protocol):
    """`module` is what `load(options)` gives, and is never changed."""

    file: ModelFile
    options: ImportOptions
    module: ir.Operation
    # Layers that `module` lacks, each with the reason.
    unseen: list[tuple[str, str]]

    def load(self, options: ImportOptions) -> ir.Operation: ...

    def can_edit(self, part: ir.Value | Layer | Table) -> bool: ...

    def editor(self) -> Editor[Any]: ...


def read(file: ModelFile, options: ImportOptions) -> ir.Operation:
    """A float model, whose numbers of bfloat16 keep all the bits of float32 until they leave it."""
    module = file.load(options)
    elements = (ir.element_type(value.type) for op in module.walk() for value in op.results)
    is_rescaled = any(op.name in ("tosa.rescale", "tosa.apply_scale") for op in module.walk())
    if has_marks(module) or is_rescaled or any(isinstance(element, ir.QuantizedType) for element in elements):
        raise ir.Error(ALREADY_QUANTIZED, ir.Location(file.name))
    ir.PassManager([StablehloLegalizeToHlo(), Inline(), SymbolDce()], verify_each=False).run(module)
    drop_rounding(module)
    return module


def prepare(module: ir.Operation, file: ModelFile) -> ir.Operation:
    if not any(isinstance(op, Product) for op in module.walk()):
        raise ir.Error("there is no convolution or matrix product to quantize", ir.Location(file.name))
    # JAX writes the 0 of a ReLU as a broadcast, and regions take in only a constant.
    for op in entry_function(module).body.block:
        if isinstance(op, mhlo.BroadcastInDimOp) and op.result.shaped.is_fixed and splat(op.operand) is not None:
            number = np.asarray(op.operand.constant).flat[0]
            op.replace_with([repeated(ir.Builder.before(op), number, op.result.shape, op.result.shaped.element).value])
    return module


def counterparts(module: ir.Operation, other: ir.Operation) -> dict[ir.Value, ir.Value]:
    """For each value of a model, the same one in another import of it, which may have other sizes."""

    def by_place(module: ir.Operation) -> dict[object, ir.Value]:
        block, counts = entry_function(module).body.block, collections.Counter[object]()
        found: dict[object, ir.Value] = dict(enumerate(block.arguments))
        for op in block:
            for value in op.results:
                counts[kind := (op.location, op.name, ir.element_type(value.type))] += 1
                found[kind, counts[kind]] = value
        return found

    theirs = by_place(other)
    return {value: theirs[place] for place, value in by_place(module).items() if place in theirs}
