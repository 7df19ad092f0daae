"""qfuse-opt: reads MLIR text, runs passes on it, and prints it. Another project calls `main` with its own lists."""

import gc
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from qfuse import ir, system
from qfuse.dialects.registry import DIALECTS
from qfuse.frontends.files import read_file
from qfuse.tools.files import write_whole
from qfuse.tools.opt.diagnostics import Diagnostic, diagnostics_of, mismatches
from qfuse.tools.opt.options import Options, help_text, parse_options
from qfuse.tools.opt.registry import PASSES

_MARKER = "// -----"
_SPLIT = re.compile(rf"^[ \t]*{_MARKER}(?![-/])", re.MULTILINE)


class _Job:
    """One run of the tool."""

    def __init__(self, options: Options, dialects: Iterable[ir.Dialect]) -> None:
        self._options, self._dialects = options, dialects
        self._file = "<stdin>" if options.file == "-" else options.file
        self._seconds = defaultdict[str, float](float)
        self._lap_start = time.perf_counter()

    def run(self) -> bool:
        options, text = self._options, ir.decode_text(self._read(), self._file)
        outputs, problems = [], list[Diagnostic]()
        for part, first_line in _parts(text) if options.split_input_file else [(text, 1)]:
            try:
                output, produced = self._process(part, first_line), []
            except ir.Error as error:
                output, produced = "", diagnostics_of(error)
            outputs.append(output)
            problems += mismatches(produced, part, self._file, first_line) if options.verify_diagnostics else produced
        lines = text.split("\n") if problems else []
        sys.stderr.writelines(problem.render(lines) for problem in problems)
        data = f"{_MARKER}\n".join(outputs).encode("utf-8", "surrogateescape")
        if options.o == "-":
            sys.stdout.buffer.write(data)
        elif not problems:
            write_whole(options.o, data)
        if options.mlir_timing:
            self._report_times()
        return not problems

    def _read(self) -> bytes:
        try:
            return sys.stdin.buffer.read() if self._options.file == "-" else read_file(self._file)[:]
        except OSError as error:
            raise ir.Error(f"cannot read standard input: {error.strerror}", ir.Location(self._file)) from None

    def _process(self, text: str, first_line: int) -> str:
        options = self._options
        module = ir.parse(text, self._dialects, self._file, first_line, options.allow_unregistered_dialect)
        self._lap("Parser")
        ir.verify(module)
        self._lap("Verifier")
        ir.PassManager(options.passes, options.verify_each, [self._after_pass]).run(module)
        if options.passes and not options.verify_each:
            ir.verify(module)
        output = ir.print_op(module, options.mlir_print_op_generic) + "\n"
        self._lap("Output")
        return output

    def _after_pass(self, finished: ir.Pass, module: ir.Operation) -> None:
        self._lap(finished.FLAG)
        if self._options.mlir_print_ir_after_all:
            # Only the generic form can show IR that has not been verified.
            text = ir.print_op(module, self._options.mlir_print_op_generic or not self._options.verify_each)
            print(f"// -----// IR Dump After {type(finished).__name__} ({finished.FLAG}) //----- //", file=sys.stderr)
            print(text, file=sys.stderr)
            self._lap("Output")

    def _lap(self, step: str) -> None:
        start, self._lap_start = self._lap_start, time.perf_counter()
        self._seconds[step] += self._lap_start - start

    def _report_times(self) -> None:
        total = sum(self._seconds.values())
        print("Execution time report\n  ----Wall Time----  ----Name----", file=sys.stderr)
        for step, seconds in (*self._seconds.items(), ("Total", total)):
            print(f"  {seconds:8.4f} ({seconds / (total or 1):6.1%})  {step}", file=sys.stderr)


def _parts(text: str) -> Iterator[tuple[str, int]]:
    """The parts between markers, each with the number of its first line. What follows a marker stays a comment."""
    line = 1
    for index, part in enumerate(_SPLIT.split(text)):
        yield _MARKER + part if index else part, line
        line += part.count("\n")


def main(
    arguments: Sequence[str], dialects: Iterable[ir.Dialect] = DIALECTS, passes: Iterable[type[ir.Pass]] = PASSES
) -> int:
    """Runs the tool on the arguments that follow its name, and gives the exit status."""
    registry: dict[str, type[ir.Pass]] = {}
    try:
        for each in passes:
            if (first := registry.setdefault(each.FLAG, each)) is not each:
                raise ir.Error(f"the passes of {first.ORIGIN} and {each.ORIGIN} are both called '{each.FLAG}'")
        options = parse_options(arguments, registry)
        if options.help:
            sys.stdout.write(help_text(registry))
            return 0
        return 0 if _Job(options, dialects).run() else 1
    except ir.Error as error:
        sys.stderr.writelines(each.render([]) for each in diagnostics_of(error))
        return 1


def run() -> None:
    # Nearly all that is allocated stays in use, so frequent collections, and one at exit, would only cost time.
    gc.set_threshold(1_000_000)
    # As other commands do, end quietly when the reader of a pipe has had enough.
    system.exit_quietly_on_a_closed_pipe()
    status = main(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
