"""The shared acceptance cases, run by their own script against the qfuse-opt command."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.shared import SHARED

TOPICS = ["rescale", "tile_fuse", "bufferize", "tf_quant", "kernel_fusion"]


@pytest.mark.parametrize("topic", TOPICS)
def test_every_case_passes(topic, tmp_path):
    # The script needs commands, and this interpreter's may not be on PATH.
    filecheck = tmp_path / "filecheck"
    python = shlex.quote(sys.executable)
    filecheck.write_text(f'#!/bin/sh\nexec {python} -c "from filecheck.main import main; main()" "$@"\n')
    filecheck.chmod(0o755)
    paths = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": os.pathsep.join(sys.path)}
    script = Path(SHARED, "mlir", "cases", "run.py")
    command = [sys.executable, script, f"--opt={python} -m qfuse.tools.opt.main", topic]
    done = subprocess.run(command, env=os.environ | paths, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
