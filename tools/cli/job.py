"""A model and the compiler's flags, for the commands that look inside a build."""

from typing import NamedTuple

from absl import flags

from qfuse.api.loading import ModelFile
from qfuse.api.pipeline import Goal
from qfuse.api.reports.layers import Sample, SourceModel
from qfuse.api.samples import unstack
from qfuse.api.signature import Signature
from qfuse.backends.cpu.runtime.machine import Machine, jit_machine
from qfuse.frontends.options import ImportOptions
from qfuse.tools.cli import compile_flags
from qfuse.tools.cli.inputs import Arguments


class Job(NamedTuple):
    file: ModelFile
    options: ImportOptions
    machine: Machine
    goal: Goal

    @staticmethod
    def of(path: str, values: flags.FlagValues, machine: Machine | None = None) -> "Job":
        file, options = ModelFile.read(path), compile_flags.options_of(values)
        machine = machine or jit_machine(values.target_cpu)
        return Job(file, options, machine, Goal(values.threads, values.optimize))

    def source(self, sample: Sample | None = None) -> SourceModel:
        return SourceModel.load(self.file, self.options, sample)


def samples_of(signature: Signature, arguments: Arguments) -> list[Sample]:
    """The inputs of each call."""
    given = signature.order(arguments.positional, arguments.named)
    return [signature.check(call) for call in unstack(signature.inputs, given) or [given]]
