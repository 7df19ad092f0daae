"""A float model and samples in; the bytes of a quantized model out.

The steps: find the sites, calibrate, choose a scheme for each, write the model and measure its error. If that is too
large, measure each site's harm, make the worst more exact, and write the model again.
"""

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal

from qfuse import ir
from qfuse.api.loading import ModelFile, entry_function, import_options
from qfuse.api.loading import Source as ModelSource
from qfuse.api.model import Model
from qfuse.api.quantizer import choice, programs, samples
from qfuse.api.quantizer.calibration import Calibration
from qfuse.api.quantizer.hlo_source import HloSource
from qfuse.api.quantizer.network import Network, Site
from qfuse.api.quantizer.rewrite import Rewrite
from qfuse.api.quantizer.samples import Sample, Samples
from qfuse.api.quantizer.schemes import Schemes
from qfuse.api.quantizer.source import Source, read
from qfuse.api.signature import Signature
from qfuse.frontends.options import ImportOptions

# For each choice of `weights`: the ONNX operator set that its marks need, and the default bound on the error.
WEIGHTS = {"int8": (13, 0.1), "int4": (21, math.inf)}


@dataclass
class Outcome:
    """A quantized model. It is compiled only if its error is asked for."""

    content: bytes
    source: Source
    network: Network
    plan: choice.Plan
    first_plan: choice.Plan
    calibration: Calibration

    @functools.cached_property
    def model(self) -> Model:
        file, options = self.source.file, self.source.options
        # StableHLO is written with just the entry and the outputs that were asked for.
        options = options if file.format() == "onnx" else ImportOptions(free_sizes=True)
        return programs.compiled_for(ModelFile(self.content, file.name), options, self.source, self.calibration.aside)

    @functools.cached_property
    def error(self) -> float:
        return self.calibration.error(self.model)


def quantize(
    source: ModelSource,
    samples: Samples,
    *,
    weights: Literal["int8", "int4"] = "int8",
    max_error: float | None = None,
    entry: str | None = None,
    outputs: Sequence[str] | None = None,
    config: str | os.PathLike[str] | bytes | None = None,
) -> bytes:
    """Quantizes a float model, given as a path or as bytes. See docs/quantizing.md."""
    options = import_options(entry, outputs, config=config, free_sizes=True)
    return quantize_file(ModelFile.read(source), options, lambda _: samples, weights, max_error).content


def quantize_file(
    file: ModelFile,
    options: ImportOptions,
    samples_for: Callable[[Signature], Samples],
    weights: str,
    max_error: float | None,
    show: Callable[[str], None] = lambda _: None,
) -> Outcome:
    """`show` is told what is going on."""
    if weights not in WEIGHTS:
        raise ir.Error(f"expected the weights 'int8' or 'int4', but got {weights!r}")
    if max_error is not None and not (isinstance(max_error, Real) and max_error > 0):
        raise ir.Error(f"expected a positive max_error, such as 0.02, but got {max_error!r}")
    bound = max_error or WEIGHTS[weights][1]
    show("reading the model")
    source, stream = _open(file, options, samples_for, WEIGHTS[weights][0])
    if not (network := Network(source)).all_sites:
        name, reason = network.left[0]
        raise ir.Error(f"no layer can be quantized: {name}: {reason}", ir.Location(file.name))
    calibration = Calibration(source, network, stream, weights == "int4", show)
    show("choosing ranges")
    schemes, harms = Schemes(network, calibration.statistics), dict[Site, float]()
    plan = first = choice.first_plan(schemes)
    while not choice.is_float(plan):
        show("rounding the weights")
        content = Rewrite(network, schemes, plan, source.editor()).content()
        outcome = Outcome(content, source, network, plan, first, calibration)
        show("measuring the error")
        if bound == math.inf or outcome.error <= bound:
            return outcome
        harms = harms or calibration.harms(schemes)
        plan = choice.safer_plan(schemes, plan, harms, (bound / outcome.error) ** 2)
    raise ir.Error(f"the error is over {bound} unless every layer stays in float", ir.Location(file.name))


def _open(
    file: ModelFile, options: ImportOptions, samples_for: Callable[[Signature], Samples], opset: int
) -> tuple[Source, Iterable[Sample]]:
    if file.format() == "onnx":
        from qfuse.api.quantizer.onnx_editor import OnnxSource

        source: Source = OnnxSource(file, options, opset)
        signature = Signature.of(entry_function(source.module))
        return source, samples.checked(samples_for(signature), signature.inputs)
    signature = Signature.of(entry_function(read(file, options)))
    stream = samples.checked(samples_for(signature), signature.inputs)
    source = HloSource(file, options, signature, first := next(stream))
    shapes = [value.shape for value in entry_function(source.module).body.block.arguments]
    return source, samples.with_fixed_sizes(itertools.chain([first], stream), shapes)
