"""A model's own layers: the ops that its frontend made from one place in the file, and their values on an input."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qfuse import ir
from qfuse.api.loading import ModelFile, entry_function
from qfuse.api.signature import Signature
from qfuse.backends.interpreter.evaluator import Evaluator
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.kernel import convention
from qfuse.frontends.options import ImportOptions
from qfuse.transforms.common.passes_gen import Inline, SymbolDce
from qfuse.transforms.common.signatures import update_signature

# One call's inputs.
Sample = Sequence[ir.Array]


def label(location: ir.Location) -> str:
    return location.name or (f"line {location.line}" if location.line else "")


class Layer(NamedTuple):
    """`op` is the last op of the layer, which gives its result."""

    op: ir.Operation

    @property
    def result(self) -> ir.Value:
        return self.op.results[0]

    def __str__(self) -> str:
        # Other frontends make several ops of a layer, and name its kind in the location.
        is_whole = self.op.name.startswith("tfl.") or not self.op.location.name
        return f"{self.op.name if is_whole else ''} {label(self.op.location)}".strip()


class SourceModel:
    """A model as its frontend gives it, with calls inlined. `module` is never changed."""

    def __init__(self, module: ir.Operation, flags: Mapping[str, bool] = {}) -> None:
        """`flags` are the inputs that choose a branch, with the values that the module is made for."""
        ir.PassManager([Inline(), SymbolDce()], verify_each=False).run(module)
        self.module, self.function, self._flags = module, entry_function(module), flags
        self.signature = Signature.of(self.function)
        last: dict[ir.Location, Layer] = {}
        for op in self.function.body.block:
            if op.results and isinstance(op.results[0].type, ir.TensorType) and not op.has(ir.Trait.CONSTANT):
                last.pop(op.location, None)
                last[op.location] = Layer(op)
        self.layers = last

    @staticmethod
    def load(file: ModelFile, options: ImportOptions, sample: Sample | None = None) -> "SourceModel":
        """The model is made for a sample's shapes, or else with `max_sizes` for the largest."""
        model = SourceModel(file.load(options))
        signature, is_bounded = model.signature, options.max_sizes is not None
        if sample is None:
            shapes = signature.example_shapes() if is_bounded else signature.input_shapes
        else:
            shapes = tuple(array.shape for array in signature.check(sample))
        if shapes != signature.input_shapes:
            if is_bounded and (reason := signature.misfit(shapes)):
                raise ir.Error(reason, ir.Location(file.name))
            options = replace(options, free_sizes=False, max_sizes=None, input_shapes=shapes)
            model = SourceModel(file.load(options))
        # A stage that only hands on a flag shows nothing, so the next stands in for it.
        flags: dict[str, bool] = {}
        while (position := model._deciding_flag()) is not None:
            flags[signature.inputs[position].name] = sample is not None and bool(sample[position].item())
            given = tuple((name, (value,)) for name, value in flags.items())
            model = SourceModel(file.load(replace(options, given=given)), flags)
        return model

    def _deciding_flag(self) -> int | None:
        """The position of the input at which this stage ends, if that is a single boolean."""
        block = self.function.body.block
        end = block.terminator.operands[0] if self.signature.final_outputs else None
        return end.index if end and end.owner is block and (end.shaped.element, end.shaped.size) == (ir.I1, 1) else None

    @property
    def stage_note(self) -> str:
        """Of a model that runs in stages: which one this is, and where it ends."""
        flags = ", ".join(f"{name!r} is {value}" for name, value in self._flags.items())
        which = f"the one where {flags}" if flags else "the first"
        if not self.signature.final_outputs:
            return which if flags else ""
        op = self.function.body.block.terminator.operands[0].owner
        end = label(op.location) if isinstance(op, ir.Operation) else f"the input {self.signature.outputs[0].name!r}"
        return f"{which}, up to {end}. The rest is compiled when a call has given that value."

    def cut_after(self, layer: Layer) -> "SourceModel":
        """A model whose only output is this layer's result."""
        copies: dict[ir.Value, ir.Value] = {}
        module = self.module.clone(copies)
        function = entry_function(module)
        state = function.body.block.terminator.operands[len(self.signature.outputs) :]
        function.body.block.end_with(func.ReturnOp([copies[layer.result], *state]))
        update_signature(function)
        function.res_attrs = None
        ir.erase_dead_ops(module)
        return SourceModel(module)


class Recorder(Evaluator):
    """Interprets a model, call after call, and keeps each layer's result of the last one in `values`."""

    def __init__(self, model: SourceModel) -> None:
        super().__init__()
        self._model, self._ops = model, {layer.op for layer in model.layers.values()}
        self._state = [value.array for value in convention.state_of(model.function)]
        self.values: dict[Layer, ir.Array] = {}

    def apply(self, op: ir.Operation, operands: Sequence[ir.Array]) -> list[ir.Array]:
        results = super().apply(op, operands)
        if op in self._ops:
            self.values[Layer(op)] = results[0]
        return results

    def __call__(self, sample: Sample) -> list[ir.Array]:
        """The outputs, and then the inputs that are updated in place."""
        signature, inputs = self._model.signature, [np.array(array) for array in sample]
        results = self.run(self._model.function.body.block, [*inputs, *self._state])
        self._state = results[len(signature.outputs) :]
        return [*results[: len(signature.outputs)], *(inputs[position] for position in signature.written)]
