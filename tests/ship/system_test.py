"""The branches for macOS and Windows, as far as Linux can stand in for them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import qfuse
from qfuse import system
from tests.support.small_models import DIGITS

# Takes away what the system lacks, and then compiles on two threads, through the cache.
SCRIPT = """
import ctypes, logging, mmap, os, platform, random, signal, sys, types
name, model = sys.argv[1:]
del mmap.MADV_HUGEPAGE
if name == "win32":
    del os.fork, os.register_at_fork, os.geteuid, signal.SIGPIPE
real, sys.platform = sys.platform, name
from qfuse import system
system.sys, sys.platform = types.SimpleNamespace(platform=name), real
if name == "win32":
    libc = ctypes.CDLL(None)
    libraries = {"ucrtbase": libc, "kernel32": types.SimpleNamespace(SwitchToThread=libc.sched_yield)}
    system.ctypes = types.SimpleNamespace(CDLL=libraries.__getitem__, c_size_t=ctypes.c_size_t)

import numpy as np, qfuse
from qfuse.backends.cpu.runtime.memory import allocate
from qfuse.backends.cpu.runtime.pool import thread_pool
from qfuse.dialects.tfl.tables import libm

system.exit_quietly_on_a_closed_pipe()
assert all(thread_pool(2).addresses) and libm("expf", np.zeros(1)) == 1 and len(allocate(2**22)) == 2**22
image = np.random.default_rng(0).integers(-128, 128, (1, 8, 8, 1), np.int8)
assert np.array_equal(qfuse.compile(model, threads=2)(image), qfuse.interpret(model)(image))
"""


@pytest.mark.parametrize(("name", "cache"), [("darwin", ".cache"), ("win32", "Local")])
def test_a_model_compiles_without_what_a_system_lacks(name, cache, tmp_path):
    environment = {key: value for key, value in os.environ.items() if key not in ("QFUSE_CACHE", "XDG_CACHE_HOME")}
    environment |= dict(HOME=str(tmp_path), LOCALAPPDATA=str(tmp_path / "Local"), PYTHONPATH=os.pathsep.join(sys.path))
    subprocess.run([sys.executable, "-c", SCRIPT, name, DIGITS], env=environment, check=True)
    assert len(list((tmp_path / cache / "qfuse" / "code").iterdir())) == 1


def test_on_windows_only_the_users_own_folders_are_private(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("HOME", str(tmp_path / "me"))
        patch.setattr(sys, "platform", "win32")
        found = [system.is_private(tmp_path / folder) for folder in ("me/cache", "me/../shared", "mean")]
    assert found == [True, False, False]


def test_no_other_module_is_particular_to_a_system():
    particular = re.compile(
        r"sys\.platform|os\.(name|fork|register_at_fork|gete?uid|sched_|EX_)|CDLL|mmap\.M|signal\.SIG|/proc/"
    )
    files = [Path(folder, name) for folder, _, names in os.walk(qfuse.__path__[0], followlinks=True) for name in names]
    assert [file.name for file in files if file.suffix == ".py" and particular.search(file.read_text())] == [
        "system.py"
    ]
