"""The command line of qfuse-opt: its own flags, and one for each pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from absl import flags

from qfuse import ir
from qfuse.tools.opt.pipeline import Registry, configure, parse_pipeline

USAGE = "usage: qfuse-opt [FILE] [-PASS[=OPTIONS] ...] [flags]\n\nWithout FILE, or with -, reads standard input."


def _flag(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


@dataclass
class Options:
    """Each field with a help text is a flag, spelled with dashes."""

    file: str
    passes: Sequence[ir.Pass | ir.NestedPass]
    o: str = _flag("-", "The file to write, whole or not at all.")
    pass_pipeline: str = _flag("", "Passes to run, as in builtin.module(func.func(a,b{option=1}),c).")
    split_input_file: bool = _flag(False, "Treat the parts between lines of `// -----` as separate files.")
    verify_diagnostics: bool = _flag(False, "Succeed if the errors are those that `expected-error` comments name.")
    verify_each: bool = _flag(True, "Verify the IR after each pass; with =false, only after the last.")
    allow_unregistered_dialect: bool = _flag(False, "Read ops of unknown dialects, in the generic form.")
    mlir_print_op_generic: bool = _flag(False, "Print every op in the generic form.")
    mlir_print_ir_after_all: bool = _flag(False, "Print the IR to standard error after each pass.")
    mlir_timing: bool = _flag(False, "Report the time of each step on standard error.")
    help: bool = _flag(False, "List the flags and the passes.")


_FLAGS = {each.name.replace("_", "-"): each for each in fields(Options) if each.metadata}


class _PassFlag(flags.Flag[str]):
    """Each use adds the pass to `passes`. To absl it is a boolean flag, since those need no value."""

    def __init__(self, cls: type[ir.Pass], passes: list[ir.Pass]) -> None:
        super().__init__(flags.ArgumentParser(), None, cls.FLAG, None, cls.__doc__, boolean=True)
        self._cls, self._passes = cls, passes

    def parse(self, argument: str | None) -> None:
        self._passes.append(configure(self._cls, "" if argument in (None, "true") else str(argument)))


def parse_options(arguments: Sequence[str], registry: Registry) -> Options:
    values: Any = flags.FlagValues()
    passes: list[ir.Pass] = []
    for name, each in _FLAGS.items():
        define: Any = flags.DEFINE_bool if isinstance(each.default, bool) else flags.DEFINE_string
        define(name, each.default, each.metadata["help"], flag_values=values, module_name=__name__)
    for cls in registry.values():
        values[cls.FLAG] = _PassFlag(cls, passes)
    try:
        _, *files = values(["qfuse-opt", *arguments])
    except flags.Error as error:
        raise ir.Error(f"{error} (-help lists the flags)") from None
    if len(files) > 1:
        raise ir.Error(f"give one input file, not {len(files)}: {', '.join(files)}")
    options = Options(files[0] if files else "-", passes, *(values[name].value for name in _FLAGS))
    if options.pass_pipeline:
        if passes:
            raise ir.Error("-pass-pipeline cannot be used with individual pass flags")
        options.passes = parse_pipeline(options.pass_pipeline, registry)
    return options


def help_text(registry: Registry) -> str:
    lines = [USAGE, "", "Flags:", *(f"  -{name:<42} {each.metadata['help']}" for name, each in _FLAGS.items())]
    lines += ["", "Passes:"]
    for name, cls in sorted(registry.items()):
        lines.append(f"  -{name:<42} {cls.__doc__}")
        lines += [f"      {option.name:<39}   {option.help}" for option in cls.OPTIONS]
    return "\n".join([*lines, ""])
