"""Shows what the compiler makes of a model, or what keeps it from compiling.

usage: qfuse inspect MODEL [--json] [--html=FILE] [flags]

With --target_triple, it gives the flash, arena and stack of what `qfuse compile` writes, and times nothing.

example: qfuse inspect kws.tflite --html=kws.html
"""

import dataclasses
import json
from collections.abc import Iterator

from absl import flags

from qfuse import ir
from qfuse.api.reports.inspection import Report, inspect
from qfuse.api.reports.page import render
from qfuse.api.reports.snapshots import Snapshots
from qfuse.tools.cli import compile_flags, target_flags
from qfuse.tools.cli.job import Job
from qfuse.tools.cli.terminal import printable, table
from qfuse.tools.files import write_whole

_TIMING_SECONDS, _NAME_WIDTH = 0.5, 60


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_bool("json", False, "Print the report as JSON.", values)
    help = "Also write a page with each kernel's time, the arena over time and the IR after every pass."
    flags.DEFINE_string("html", None, help, values)
    target_flags.define(values)
    compile_flags.define(values, without=["cache"])


def execute(path: str, values: flags.FlagValues) -> None:
    as_object, snapshots = target_flags.are_given(values), None if values.html is None else Snapshots()
    if as_object and values.threads != 1:
        raise ir.Error("an object file runs on one thread, so the flags of its target exclude --threads")
    machines = target_flags.machines(values) if as_object else []
    if len(machines) > 1:
        raise ir.Error("a report is of the code for one CPU, so name one with --target_cpu")
    job = Job.of(path, values, *machines)
    exported = compile_flags.options_of(values) if as_object else None
    report = inspect(*job, snapshots, _TIMING_SECONDS if snapshots and not as_object else None, exported)
    if snapshots:
        write_whole(values.html, render(report, snapshots.all).encode(errors="backslashreplace"))
    # Only dtypes need `default`.
    print(json.dumps(dataclasses.asdict(report), indent=2, default=str) if values.json else "\n\n".join(_text(report)))
    if report.missing:
        raise ir.Error(f"the model does not compile{' to an object file' * as_object}", ir.Location(path))


def _text(report: Report) -> Iterator[str]:
    rows = [[name, printable(text)] for name, text in [("model", report.model), *report.facts()]]
    if report.missing:
        yield table("<<", rows + [["missing", printable(each)] for each in report.missing])
        return
    yield table("<<", [*rows, ["work", f"{sum(each.macs for each in report.kernels):,} multiply-accumulates"]])

    rows = [["#", "plan", "shapes", "MACs", "layers"]]
    for number, each in enumerate(report.kernels):
        first, *others = (printable(layer, _NAME_WIDTH) for layer in each.layers)
        shapes = f"{printable(', '.join(each.inputs), 40)} -> {each.output}"
        rows.append([str(number), each.plan, shapes, f"{each.macs:,}" if each.macs else "", first])
        rows += [["", "", "", "", f"+ {layer}"] for layer in others]
    yield table("><<><", rows)

    for title, reasons in (
        ("Rounding:", [[_rounding(report, layer) for layer in each.layers] for each in report.kernels]),
        ("In float:", [[each.why_float] for each in report.kernels]),
        ("On the general loop nest:", [[each.why_general] for each in report.kernels]),
    ):
        numbers: dict[str, list[str]] = {}
        for number, own in enumerate(reasons):
            for reason in dict.fromkeys(filter(None, own)):
                numbers.setdefault(reason, []).append(f"#{number}")
        if numbers:
            yield "\n".join([title, *(f"  {', '.join(each)}: {reason}" for reason, each in numbers.items())])


def _rounding(report: Report, layer: str) -> str | None:
    """With the layer's kind, which its name starts with, as a kernel may hold several layers."""
    return f"{printable(layer.split()[0])}: {report.rounding[layer]}" if layer in report.rounding else None
