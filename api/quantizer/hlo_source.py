"""Reads a model in any format but ONNX as mhlo alone, so that it can be written as StableHLO."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from qfuse import ir
from qfuse.api import pipeline
from qfuse.api.loading import ModelFile, entry_function
from qfuse.api.quantizer.hlo_file import HloEditor
from qfuse.api.quantizer.hlo_sizes import spell_free_sizes
from qfuse.api.quantizer.layers import Layer, Table
from qfuse.api.quantizer.samples import Sample
from qfuse.api.quantizer.source import prepare, read
from qfuse.api.signature import Signature
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import mnemonic
from qfuse.dialects.hlo.trace import rebuild, repeated_constant
from qfuse.frontends.options import ImportOptions
from qfuse.frontends.sizes import fixing_as_needed
from qfuse.transforms.quantize.sums import Product

_GREATEST = np.finfo(np.float32).max
# These give finite numbers for finite ones, unless they overflow.
_TAME = ("add", "subtract", "multiply", "maximum", "minimum", "broadcast_in_dim", "reshape", "transpose", "logistic")


class HloSource:
    """A free size that StableHLO cannot leave free is that of the `first` sample."""

    def __init__(self, file: ModelFile, options: ImportOptions, signature: Signature, first: Sample) -> None:
        if signature.state or signature.written or signature.final_outputs:
            cause = "data decides a shape" if signature.final_outputs else "it has state, or writes to its inputs"
            raise ir.Error(f"the model cannot be written as StableHLO, as {cause}", ir.Location(file.name))
        self.file, self.unseen = file, list[tuple[str, str]]()
        if any(spec.any_rank for spec in signature.inputs):
            options = replace(options, input_shapes=tuple(array.shape for array in first.values()))
        named = (zip(spec.size_names, first[spec.name].shape, strict=False) for spec in signature.inputs)
        sizes: Mapping[str | None, int] = {name: size for pairs in named for name, size in pairs}

        def attempt(options: ImportOptions, _: str) -> tuple[ImportOptions, ir.Operation]:
            options = replace(options, fixed_sizes=tuple((name, sizes[name]) for name, _ in options.fixed_sizes))
            function = entry_function(module := self.load(options))
            if guessed := Signature.of(function).fixed_names - dict(options.fixed_sizes).keys():
                raise ir.NeedsFixedSize("", guessed)
            spell_free_sizes(function.clone())
            return options, module

        self.options, self.module = fixing_as_needed(options, attempt)

    def load(self, options: ImportOptions) -> ir.Operation:
        pipeline.raise_to_hlo(module := read(self.file, options))
        for step in (_drop_idle_clamps, _widen_products):
            step(entry_function(module))
        return prepare(module, self.file)

    def can_edit(self, part: ir.Value | Layer | Table) -> bool:
        return not isinstance(part, Table) or part.constant.shaped.element == ir.F32

    def editor(self) -> HloEditor:
        return HloEditor(self.module)


def _drop_idle_clamps(function: ir.Operation) -> None:
    """LiteRT clamps each sum to the finite floats. Between layers that does nothing, but would hide the shortcuts."""
    finite = set[ir.Value]()
    for op in list(function.regions[0].block):
        constant = repeated_constant(op.results[0]) if len(op.results) == 1 else None
        if isinstance(op, mhlo.MaximumOp | mhlo.MinimumOp) and op.operands[0] in finite:
            bound = _GREATEST if isinstance(op, mhlo.MinimumOp) else -_GREATEST
            if (given := repeated_constant(op.operands[1])) is not None and (given == bound).all():
                op.replace_with(op.operands[:1])
                continue
        if isinstance(op, mhlo.ReduceWindowOp):
            is_finite = op.operands[0] in finite
        elif constant is not None:
            is_finite = constant.dtype.kind == "f" and bool(np.isfinite(constant).all())
        else:
            is_finite = isinstance(op, Product) or (mnemonic(op) in _TAME and finite.issuperset(op.operands))
        finite.update(op.results if is_finite else ())


def _widen_products(function: ir.Operation) -> None:
    """Products of float16 are summed in float32 anyway."""
    for op in list(function.regions[0].block):
        if isinstance(op, Product) and ir.F16 in (value.shaped.element for value in op.operands):
            builder, result = ir.Builder.before(op), op.results[0].shaped
            operands = [Tensor(builder, value).to(ir.F32).value for value in op.operands]
            (sums,) = rebuild(builder, op, operands, [result.with_element(ir.F32)])
            op.replace_with([sums.to(result.element).value])
