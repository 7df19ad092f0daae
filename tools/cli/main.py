"""Finds the subcommand, parses its flags, and turns an error into one message and an exit status."""

import importlib
import io
import os
import sys
import textwrap
import traceback
from collections.abc import Sequence
from typing import Protocol, cast

from absl import flags

import qfuse
from qfuse.ir.diagnostics import labelling_failures

COMMANDS = ("run", "compile", "bench", "inspect", "verify", "quantize")

_HELP_FLAGS = {"--help", "-help", "-h"}
_HELP_WIDTH, _HELP_COLUMN = 100, 22
# EX_SOFTWARE of sysexits.h, which Python lacks on Windows.
_INTERNAL_ERROR = 70


class Command(Protocol):
    """A module. Its docstring is its help: a summary, the usage, and an example."""

    __doc__: str

    def define_flags(self, values: flags.FlagValues) -> None: ...

    def execute(self, path: str, values: flags.FlagValues) -> None: ...


def _load(name: str) -> Command:
    if name not in COMMANDS:
        raise qfuse.Error(f"there is no command {name!r}; the commands are {', '.join(COMMANDS)}")
    return cast(Command, importlib.import_module(f"qfuse.tools.cli.{name}"))


def _overview() -> str:
    commands = "\n".join(f"  {name:<10}{_load(name).__doc__.splitlines()[0]}" for name in COMMANDS)
    usage = "usage: qfuse COMMAND MODEL [flags]\n       qfuse COMMAND --help\n       qfuse --version"
    return f"{qfuse.__doc__}\n\n{usage}\n\nCommands:\n{commands}"


def _help(command: Command, values: flags.FlagValues) -> str:
    lines = [command.__doc__, "Flags:"]
    for name in values:
        flag = values[name]
        text = flag.help.partition(";\n")[0]  # absl appends a remark of its own to flags that may be repeated.
        spelling = f"  --{'[no]' * flag.boolean}{name}".ljust(_HELP_COLUMN)
        default = f" Default: {flag.default}." if flag.default else ""
        lines += textwrap.wrap(
            text + default, _HELP_WIDTH, initial_indent=spelling, subsequent_indent=" " * _HELP_COLUMN
        )
    return "\n".join(lines)


def _execute(name: str, arguments: Sequence[str]) -> None:
    command, values = _load(name), flags.FlagValues()
    command.define_flags(values)
    if _HELP_FLAGS.intersection(arguments):
        print(_help(command, values))
        return
    try:
        _, *paths = values([name, *arguments])
    except flags.Error as error:
        raise qfuse.Error(f"{error} (`qfuse {name} --help` lists the flags)") from None
    # tfcompile names the model by a flag.
    if "graph" in values and values.graph is not None:
        paths.append(values.graph)
    if len(paths) != 1:
        raise qfuse.Error(f"`qfuse {name}` takes one model, but got {', '.join(paths) or 'none'}")
    with labelling_failures():
        command.execute(paths[0], values)


def main(arguments: Sequence[str]) -> int:
    """Runs the command on the arguments that follow its name, and gives the exit status."""
    try:
        if not arguments:
            print(_overview(), file=sys.stderr)
            return 1
        if arguments[0] in _HELP_FLAGS:
            print(_overview())
        elif arguments[0] == "--version":
            print(f"qfuse {qfuse.__version__}")
        else:
            _execute(arguments[0], arguments[1:])
    except qfuse.Error as error:
        print(f"qfuse: error: {error}", file=sys.stderr)
        return 1
    except qfuse.InternalError as error:
        traceback.print_exception(error.__cause__)
        print(f"qfuse: {error}", file=sys.stderr)
        return _INTERNAL_ERROR
    return 0


def run() -> None:
    # A tensor's name may have letters that the output's encoding lacks, as that of a pipe on Windows often does.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = main(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would flush once more on its way out, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    sys.exit(status)


if __name__ == "__main__":
    run()
