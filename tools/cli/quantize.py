"""Quantizes a float model, with ranges from samples of its inputs.

usage: qfuse quantize MODEL --input=samples.npz --output=FILE [--weights=int4] [--max_error=E]

Each input's samples lie along the first axis of its array. About 100 real ones are enough.
An ONNX model becomes QDQ ONNX, and any other becomes StableHLO text.

example: qfuse quantize resnet.onnx --input=photos.npz --output=resnet_int8.onnx
"""

import collections
import functools
import os

from absl import flags

from qfuse import ir
from qfuse.api.loading import ModelFile, import_options
from qfuse.api.quantizer import choice, programs
from qfuse.api.quantizer.quantize import WEIGHTS, Outcome, quantize_file
from qfuse.api.quantizer.schemes import Kind
from qfuse.api.signature import Signature
from qfuse.tools.cli import compile_flags, inputs
from qfuse.tools.cli.terminal import printable, status, table
from qfuse.tools.cli.timing import format_seconds, time_in_turns
from qfuse.tools.files import write_whole

_SECONDS = 0.3
_MOST_NAMES = 8
_OTHER_FORMATS = (".tflite", ".onnx", ".pb", ".pbtxt")


def define_flags(values: flags.FlagValues) -> None:
    inputs.define(values)
    flags.DEFINE_string("output", None, "The file to write.", flag_values=values)
    help = "int8, or int4 for blocks of 4 bits in dense layers."
    flags.DEFINE_enum("weights", "int8", list(WEIGHTS), help, flag_values=values)
    help = f"The most that an output may differ, over its norm. Default: {WEIGHTS['int8'][1]}, and none for int4."
    flags.DEFINE_float("max_error", None, help, flag_values=values)
    compile_flags.define(values, without={*compile_flags.NAMES} - {"entry", "outputs", "config"})


def execute(path: str, values: flags.FlagValues) -> None:
    if not values.input or not values.output:
        raise ir.Error("give samples of the model's inputs with --input, and the file to write with --output")
    file = ModelFile.read(path)
    data_files = (os.path.join(os.path.dirname(path), name) for name in file.external)
    _check_output(values.output, [path, *data_files, *filter(None, [values.config])])
    if file.format() != "onnx" and values.output.lower().endswith(_OTHER_FORMATS):
        raise ir.Error("this model becomes StableHLO text, so name a .mlir file", ir.Location(values.output))

    def samples_for(signature: Signature) -> dict[str, ir.Array]:
        _check_output(values.output, [inputs.split(signature.inputs, each)[1] for each in values.input])
        given = inputs.from_files(signature.inputs, values.input, mapped=True)
        if len(given.positional) > len(signature.inputs):
            signature.order(*given)
        return dict(zip((spec.name for spec in signature.inputs), given.positional, strict=False)) | given.named

    options = import_options(values.entry, values.outputs, config=values.config, free_sizes=True)
    with status() as show:
        outcome = quantize_file(file, options, samples_for, values.weights, values.max_error, show)
        write_whole(values.output, outcome.content)
        show("timing both models")
        report = _report(outcome, sum(map(len, (file.data, *file.external.values()))))
    print(report)


def _check_output(output: str, read: list[str]) -> None:
    """Before the work, which may take minutes."""
    if os.path.isdir(output) or not os.path.isdir(os.path.dirname(output) or "."):
        cause = "it is a folder" if os.path.isdir(output) else "its folder does not exist"
        raise ir.Error(f"cannot write the file: {cause}", ir.Location(output))
    if os.path.isfile(output) and any(os.path.exists(each) and os.path.samefile(each, output) for each in read):
        raise ir.Error("the output would replace an input; name another file", ir.Location(output))


def _report(outcome: Outcome, float_bytes: int) -> str:
    source, aside, error = outcome.source, outcome.calibration.aside, outcome.error
    models = programs.compiled_for(source.file, source.options, source, aside), outcome.model
    # The first call of a shape may compile.
    programs.run(models[0], aside[0])
    timings = time_in_turns([functools.partial(model, **aside[0]) for model in models], _SECONDS)
    rows = [
        ["", "float", "quantized"],
        ["bytes", f"{float_bytes:,}", f"{len(outcome.content):,}"],
        ["time", *(format_seconds(timing.percentile_20) for timing in timings)],
        ["error", "0", f"{error:.3g}"],
    ]
    lines = [table("<>>", rows), f"The error is relative, on {len(aside)} samples that were set aside.", ""]
    kinds = collections.Counter(scheme.kind for site, scheme in outcome.plan.items() for _ in site.names)
    lines.append(table("><", [["layers", ""], *([str(kinds[kind]), kind.words] for kind in Kind if kinds[kind])]))
    by_reason = collections.defaultdict(list)
    for name, reason in dict.fromkeys(choice.in_float(outcome.first_plan, outcome.plan) + outcome.network.left):
        by_reason[reason].append(printable(name))
    for reason, names in by_reason.items():
        rest = [f"and {len(names) - _MOST_NAMES} more"] * (len(names) > _MOST_NAMES)
        lines += ["", f"In float, as {reason}:", *(f"  {name}" for name in names[:_MOST_NAMES] + rest)]
    return "\n".join(lines)
