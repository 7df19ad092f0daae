"""Runs the fenced `python` and `sh` blocks of the README and the docs, in a folder that holds a copy of the examples.

The blocks of a page run in order, and share their variables and files. A Python block whose first line is a comment
that names a file is saved as that file. These do not run:
- a block whose fence says `skip` after the language: a fragment, or one that needs the checkout or the reader's files;
- a block that installs a package or starts Bazel. `.ci/run` does those things.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMMANDS = {"python": "", "qfuse": "-m qfuse.tools.cli.main", "qfuse-opt": "-m qfuse.tools.opt.main"}
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    found = re.findall(r"^```(python|sh)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    return [(language, code) for language, code in found if not re.search("pip install|bazelw", code)]


def run_shell(code):
    python = shlex.quote(sys.executable)
    commands = "".join(f'{name}() {{ {python} {flags} "$@"; }}\n' for name, flags in COMMANDS.items())
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    # Bazel sets this, and a reader's shell does not.
    environment.pop("PYTHONSAFEPATH", None)
    subprocess.run(["bash", "-euo", "pipefail", "-c", commands + code], env=environment, check=True)


def test_the_pages_are_found():
    assert {language for language, _ in blocks(ROOT / "README.md")} == {"python", "sh"}
    assert ROOT / "docs/python.md" in PAGES


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_blocks_of_a_page_run(page, tmp_path, monkeypatch):
    for example in ("cmake", "digits", "graphdef", "mlir"):
        shutil.copytree(ROOT / "examples" / example, tmp_path / "examples" / example)
    monkeypatch.chdir(tmp_path)
    variables = {}
    for language, code in blocks(page):
        if file := re.match(r"# (\S+\.py)\n", code):
            Path(file[1]).parent.mkdir(exist_ok=True)
            Path(file[1]).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(compile(code, page.name, "exec"), variables)
        else:
            run_shell(code)
