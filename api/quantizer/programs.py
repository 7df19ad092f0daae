"""Compiles a model to run samples: as it is, with its inner tensors as further outputs, or with marks to switch on."""

import collections
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from qfuse import ir
from qfuse.api.backend import Recipe
from qfuse.api.compiler import Compiler
from qfuse.api.loading import ModelFile, entry_function
from qfuse.api.model import Model
from qfuse.api.quantizer.grids import STEPS
from qfuse.api.quantizer.layers import along
from qfuse.api.quantizer.network import Site
from qfuse.api.quantizer.samples import Sample
from qfuse.api.quantizer.schemes import Scheme
from qfuse.api.quantizer.source import Source, counterparts
from qfuse.api.signature import Signature
from qfuse.dialects.arrays import movement
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.func import interface
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.frontends.options import ImportOptions
from qfuse.transforms.common.signatures import update_signature

# The input of the program for trials: the position of the one site that is rounded.
SWITCH = "qfuse.site"
_Edit = Callable[[func.FuncOp, Mapping[ir.Value, ir.Value]], None]


def run(model: Model, sample: Sample) -> Sequence[ir.Array]:
    with warnings.catch_warnings():
        # They say that a new shape was compiled for, which a user of the quantizer cannot help.
        warnings.simplefilter("ignore", RuntimeWarning)
        results = model(**sample)
    return [results] if len(model.outputs) == 1 else results


def compiled(file: ModelFile, options: ImportOptions) -> Model:
    return Model(Recipe(file, options, Compiler("host", 1, "speed", cache=False)))


def compiled_for(file: ModelFile, options: ImportOptions, like: Source, samples: Sequence[Sample]) -> Model:
    """A free size in which the samples agree becomes a number, as that compiles more quickly."""
    specs, seen = Signature.of(entry_function(like.module)).inputs, collections.defaultdict(set)
    for spec, sample in itertools.product(specs, samples):
        for name, size in zip(spec.size_names, sample[spec.name].shape, strict=False):
            seen[name].add(size)
    fixed = tuple((name, sizes.pop()) for name, sizes in seen.items() if name and len(sizes) == 1)
    return compiled(file, replace(options, fixed_sizes=fixed))


def _edited(source: Source, edit: _Edit) -> Model:
    class Edited(ModelFile):
        """Samples of other shapes may need the model imported anew."""

        def load(self, options: ImportOptions) -> ir.Operation:
            module = source.module.clone() if options == source.options else source.load(options)
            function = entry_function(module)
            edit(function, counterparts(source.module, module))
            update_signature(function)
            return module

    return compiled(Edited(*source.file), source.options)


def with_taps(source: Source, axes: Mapping[ir.Value, int]) -> Model:
    """After its own outputs, it gives these values, each with that axis last."""

    def edit(function: func.FuncOp, own: Mapping[ir.Value, ir.Value]) -> None:
        builder = ir.Builder.before(end := function.body.block.terminator)
        taps = [movement.move_axis(Tensor(builder, own[x]), axis, len(x.shape) - 1) for x, axis in axes.items()]
        builder.add(func.ReturnOp([*end.operands, *(tap.to(ir.F32).value for tap in taps)]))
        function.res_attrs = function.res_attrs and (*function.res_attrs, *[ir.Dictionary()] * len(taps))
        end.erase()

    return _edited(source, edit)


def with_switch(source: Source, static: Mapping[Site, Scheme]) -> Model:
    """It rounds, in floats, the activations of the site at the position that `SWITCH` gives."""

    def edit(function: func.FuncOp, own: Mapping[ir.Value, ir.Value]) -> None:
        block = function.body.block
        ports = function.arg_attrs or [ir.Dictionary()] * len(block.arguments)
        function.arg_attrs = (*ports, *interface.named([SWITCH]))
        switch = block.add_argument(ir.TensorType((), ir.I32))
        for position, (site, scheme) in enumerate(static.items()):
            for value, grid in scheme.grids.items():
                layers, owner = [own[layer.op.results[0]].owner for layer in site.layers], own[value].owner
                uses = [use for use in own[value].uses if site.shared or site.table or use[0] in layers]
                builder = ir.Builder.after(owner) if isinstance(owner, ir.Operation) else ir.Builder(block, block.first)
                x = Tensor(builder, own[value])
                shift, step = (along(each, site.axis, value) for each in (scheme.shift, scheme.scales * grid.step))
                whole = ((x - shift) / step).apply(mhlo.RoundNearestEvenOp)
                rounded = whole.clip(-grid.zero_point, STEPS - grid.zero_point) * step + shift
                chosen = Tensor(builder, switch).compare("EQ", position).select(rounded, x)
                for op, operand in uses:
                    op.set_operand(operand, chosen.value)

    return _edited(source, edit)
