"""The shared list of past faults, run whole by its own script."""

import os
import runpy
import subprocess
import sys

import pytest

from tests.support.shared import SHARED

SCRIPT = str(SHARED / "faults.py")


@pytest.mark.parametrize("name", runpy.run_path(SCRIPT)["CHECKS"])
def test_the_fault_is_gone(name):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, SCRIPT, name], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "1 passed, 0 failed\n"), done.stderr
