"""A model and the compiler's flags, for the commands that look inside a build."""

from typing import NamedTuple

import numpy as np
from absl import flags

from qfuse.api.loading import ModelFile, import_options
from qfuse.api.pipeline import Goal
from qfuse.api.reports.layers import Sample, SourceModel
from qfuse.api.samples import unstack
from qfuse.api.signature import Signature
from qfuse.backends.cpu.runtime.machine import Machine, jit_machine
from qfuse.frontends.options import ImportOptions
from qfuse.tools.cli.inputs import Arguments


class Job(NamedTuple):
    file: ModelFile
    options: ImportOptions
    machine: Machine
    goal: Goal

    @staticmethod
    def of(path: str, values: flags.FlagValues) -> "Job":
        options = import_options(values.entry, values.outputs, values.reference, values.config, values.input_shapes)
        return Job(ModelFile.read(path), options, jit_machine(values.target_cpu), Goal(values.threads, values.optimize))

    def source(self, sample: Sample | None = None) -> SourceModel:
        return SourceModel.load(self.file, self.options, sample)


def samples_of(signature: Signature, arguments: Arguments) -> list[Sample]:
    """The inputs of each run of the model's function. One that takes a sample at a time runs once for each."""
    given = signature.order(arguments.positional, arguments.named)
    calls = [signature.check(call) for call in unstack(signature.inputs, given) or [given]]
    if not signature.batchwise or len({len(array) for array in calls[0]}) != 1 or not len(calls[0][0]):
        return list(calls)
    return [[np.expand_dims(row, 0) for row in rows] for call in calls for rows in zip(*call, strict=True)]
