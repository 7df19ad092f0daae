"""Runs the RUN lines of every .mlir file below this folder, or of the files named in $LIT_FILES."""

import os
from pathlib import Path

import pytest

from tests.lit.runner import run_file

ROOT = Path(__file__).parent
CASES = [Path(name) for name in os.environ.get("LIT_FILES", "").split()] or sorted(ROOT.rglob("*.mlir"))
assert CASES, "there are no .mlir files to run"


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.parent.name}/{case.name}")
def test_run_lines(case):
    run_file(case)
