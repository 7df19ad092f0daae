"""Runs RUN lines in this process: pipelines of `qfuse-opt` and `filecheck`, with `%s`, `not` and `2>&1`."""

import contextlib
import io
import itertools
import re
import shlex
from typing import NamedTuple
from unittest import mock

from filecheck.matcher import Matcher
from filecheck.options import parse_argv_options

from qfuse.tools.opt.main import main


def _filecheck(arguments):
    return Matcher.from_opts(parse_argv_options(["filecheck", *arguments])).run()


TOOLS = {"qfuse-opt": main, "filecheck": _filecheck, "FileCheck": _filecheck}


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def run_tool(tool, arguments, stdin=""):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    piped = io.TextIOWrapper(io.BytesIO(stdin if isinstance(stdin, bytes) else stdin.encode()))
    with mock.patch("sys.stdin", piped), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = tool([str(argument) for argument in arguments])
    return Outcome(status, out.buffer.getvalue().decode(), err.getvalue())


def run_file(path, tools=TOOLS):
    lines = "\n".join(re.findall(r"// *RUN:(.*)", path.read_text(encoding="utf-8"))).replace("\\\n", " ").splitlines()
    assert lines, f"{path} has no RUN line"
    for line in lines:
        piped = ""
        for is_pipe, command in itertools.groupby(shlex.split(line), lambda word: word == "|"):
            if not is_pipe:
                piped = _run_command([word.replace("%s", str(path)) for word in command], piped, tools)


def _run_command(words, stdin, tools):
    must_fail = words[0] == "not"
    name, *arguments = (word for word in words[must_fail:] if word != "2>&1")
    status, out, err = run_tool(tools[name], arguments, stdin)
    assert bool(status) == must_fail, f"{shlex.join(words)} gave status {status}\n{err}{out}"
    return err + out if "2>&1" in words else out
