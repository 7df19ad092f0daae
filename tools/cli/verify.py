"""Checks compiled code against the interpreter, kernel by kernel, or against recorded tensors.

usage: qfuse verify MODEL [--input=x.npy ...] [--expected=golden.npz] [--float_model=FILE] [flags]

It names the first layer that differs, and then exits with status 1. Without --input, it uses seeded random data.

example: qfuse verify kws.tflite --input=features.npy --expected=device.npz
"""

from collections.abc import Sequence

from absl import flags

from qfuse import ir
from qfuse.api.loading import ModelFile
from qfuse.api.reports import accuracy, verification
from qfuse.api.reports.layers import Sample, SourceModel
from qfuse.api.signature import Signature
from qfuse.tools.cli import arrays, compile_flags, inputs
from qfuse.tools.cli.job import Job, samples_of
from qfuse.tools.cli.terminal import printable, progress, table


def define_flags(values: flags.FlagValues) -> None:
    inputs.define(values)
    help = "Compare with the outputs and inner tensors in this .npz file, by name. It may hold the inputs too."
    flags.DEFINE_string("expected", None, help, values)
    help = "The model before quantization. Shows what each layer loses against it."
    flags.DEFINE_string("float_model", None, help, values)
    compile_flags.define(values, without=["cache"])


def execute(path: str, values: flags.FlagValues) -> None:
    job = Job.of(path, values)
    signature = job.source().signature
    if values.expected is None:
        samples = samples_of(signature, inputs.arguments(signature.inputs, values, signature.example_shapes()))
        verdict = verification.against_interpreter(job.source(samples[0]), job.machine, job.goal, samples, progress)
    else:
        samples, recorded = _recording(signature, values)
        verdict = verification.against_recording(*job, samples, recorded, progress)
    reference = "the interpreter" if values.expected is None else values.expected
    _print_verdict(verdict, len(samples), reference)
    if values.float_model is not None:
        _print_accuracy(job, samples, values.float_model)
    if not verdict.agrees:
        raise ir.Error(f"compiled code differs from {reference}", ir.Location(path))


def _recording(signature: Signature, values: flags.FlagValues) -> tuple[list[Sample], dict[str, ir.Array]]:
    """The inputs, and the tensors to compare."""
    recorded, place = arrays.read(values.expected), ir.Location(values.expected)
    if not isinstance(recorded, dict):
        if len(signature.outputs) != 1:
            raise ir.Error(f"a .npy file holds one array, but the model has {len(signature.outputs)} outputs", place)
        recorded = {signature.outputs[0].name: recorded}
    outputs = {spec.name for spec in signature.outputs}
    named = {spec.name: recorded.pop(spec.name) for spec in signature.inputs if spec.name in recorded.keys() - outputs}
    if not recorded:
        raise ir.Error("the file holds no output or inner tensor to compare", place)
    if not values.input and len(named) < len(signature.inputs):
        raise ir.Error("give the inputs that these tensors were recorded for, in the file or with --input", place)
    arguments = inputs.arguments(signature.inputs, values) if values.input else inputs.Arguments([], named)
    return samples_of(signature, arguments), recorded


def _print_verdict(verdict: verification.Verdict, samples: int, reference: str) -> None:
    count = f"{samples:,} sample{'s' * (samples != 1)}"
    rows = [["checked", f"{verdict.checked} on {count}, against {printable(reference)}"]]
    if verdict.layer is not None:
        rows += [["first to differ", printable(verdict.layer)], ["", printable(verdict.detail)]]
    rows += [["output", f"{printable(name)}: {found}"] for name, found in verdict.outputs.items()]
    rows += [["float definition", f"{printable(name)}: within {most:.6g}"] for name, most in verdict.from_float.items()]
    if verdict.classes:
        rows.append(["top classes", f"{verdict.changed_classes:,} of {verdict.classes:,} changed"])
    print(table("<<", [*rows, ["result", "all agree" if verdict.agrees else "they differ"]]))


def _print_accuracy(job: Job, samples: Sequence[Sample], path: str) -> None:
    quantized = job.source(samples[0])
    first = accuracy.real_inputs(quantized.signature.inputs, samples[0])
    real = SourceModel.load(ModelFile.read(path), job.options, first)
    found = accuracy.compare(quantized, real, samples, progress)
    print(f"\nAgainst {printable(path)}, {found.changed_classes:,} of {found.classes:,} top classes changed.")
    rows = [
        [f"{each.error:.1%}", f"{each.added:+.1%}", f"{each.saturated:.2%}", printable(each.layer, 90)]
        for each in found.losses
    ]
    print(table(">>><", [["error", "added", "saturated", "layer"], *rows]))
