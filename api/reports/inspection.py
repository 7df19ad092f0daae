"""A model in, a report of what the compiler makes of it out. Its fields are those of `qfuse inspect --json`."""

from dataclasses import dataclass, field, replace

import llvmlite.binding as llvm

from qfuse import ir
from qfuse.api.export import export
from qfuse.api.loading import ModelFile
from qfuse.api.pipeline import Goal
from qfuse.api.profile import time_kernels
from qfuse.api.reports.arena import Buffer, buffers_of
from qfuse.api.reports.build import Build
from qfuse.api.reports.kernels import computes_in_float
from qfuse.api.reports.layers import SourceModel
from qfuse.api.reports.rounding import reference_of, roundings
from qfuse.api.reports.snapshots import Snapshots
from qfuse.api.signature import TensorSpec
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.runtime.machine import Machine
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.frontends.options import ImportOptions


@dataclass
class Kernel:
    layers: tuple[str, ...]
    inputs: tuple[str, ...]
    output: str
    macs: int
    plan: str
    why_float: str | None
    why_general: str | None
    seconds: float | None = None
    share_of_peak: float | None = None


@dataclass
class Report:
    """If anything is `missing`, the model does not compile, and the report holds only what was known by then."""

    model: str
    target: str
    reference: str = ""
    missing: list[str] = field(default_factory=list)
    # If the model runs in stages: how much of it the kernels and the sizes are of.
    stage: str = ""
    inputs: tuple[TensorSpec, ...] = ()
    outputs: tuple[TensorSpec, ...] = ()
    kernels: list[Kernel] = field(default_factory=list)
    # By layer, for those that round.
    rounding: dict[str, str] = field(default_factory=dict)
    buffers: list[Buffer] = field(default_factory=list)
    arena_bytes: int | None = None
    constant_bytes: int | None = None
    code_bytes: int | None = None
    # Of the object file, if the report is on one.
    flash_bytes: int | None = None
    stack_bytes: int | None = None

    def facts(self) -> list[tuple[str, str]]:
        """What is known of the whole model, as rows of a name and a text."""
        rows = [("target", self.target), ("reference", self.reference), ("stage", self.stage)]
        for kind, specs in (("input", self.inputs), ("output", self.outputs)):
            rows += [(kind, f"{spec}  {_quantization(spec)}") for spec in specs]
        sizes = {"arena": self.arena_bytes, "constants": self.constant_bytes, "code": self.code_bytes}
        sizes |= {"flash": self.flash_bytes, "stack": self.stack_bytes}
        rows += [(name, f"{size:,} bytes") for name, size in sizes.items() if size is not None]
        return [(name, text) for name, text in rows if text]


def _quantization(spec: TensorSpec) -> str:
    if spec.scale is None:
        return ""
    if isinstance(spec.scale, tuple):
        return f"{len(spec.scale)} scales from {min(spec.scale):.6g} to {max(spec.scale):.6g}"
    return f"scale {spec.scale:.6g}, zero point {spec.zero_point}"


def inspect(
    file: ModelFile,
    options: ImportOptions,
    machine: Machine,
    goal: Goal,
    snapshots: Snapshots | None = None,
    seconds: float | None = None,
    exported: ImportOptions | None = None,
) -> Report:
    """`snapshots` is given the IR after each pass. With `seconds`, the kernels are timed for that long.

    With `exported`, the sizes are those of the object file that these options give for `machine`.
    """
    report = Report(file.name, machine.target.name)
    try:
        source = SourceModel.load(file, replace(options, first_stage=exported is None))
        signature = source.signature
        report.inputs, report.outputs = signature.inputs, signature.final_outputs or signature.outputs
        report.stage = source.stage_note
        report.reference = reference_of(file.format(), options.reference, source.module)
        report.rounding = roundings(source)
        if snapshots:
            snapshots.add("import", source.module)
        build = Build(source, machine, goal, snapshots.observe if snapshots else None)
        program = build.program()
    except ir.Error as error:
        report.missing = [str(ir.Error(each.message, each.location)) for each in (error, *error.others)]
        return report
    report.kernels, report.buffers = [_describe(build, op) for op in build.kernels], buffers_of(build)
    (report.arena_bytes,) = build.function.body.block.arguments[-1].shape
    report.constant_bytes = len(program.constants)
    library = exported and export(file, exported, "model", [machine], goal.optimize).library
    if library:
        report.arena_bytes, report.stack_bytes = library.arena_bytes, library.stack_bytes
        report.flash_bytes = library.flash_bytes
    object_file = llvm.ObjectFileRef.from_data(library.object_code if library else machine.object_code(program.text))
    report.code_bytes = sum(section.size() for section in object_file.sections() if section.is_text())
    if seconds is not None:
        timings = time_kernels(build, seconds)
        for op, described in zip(build.kernels, report.kernels, strict=True):
            described.seconds, described.share_of_peak = timings[op].seconds, timings[op].share_of_peak
    return report


def _describe(build: Build, op: kernel.FusedOp) -> Kernel:
    origin, plan = build.origin(op), Plan.of(op)
    # Simplifying an epilogue may have taken its floats away.
    why_float = (computes_in_float(op) and origin.why_float) or None
    why_general = None if plan.dot else origin.why_general
    return Kernel(origin.layers, origin.inputs, origin.output, origin.macs, str(plan), why_float, why_general)
