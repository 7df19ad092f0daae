"""Measures what it takes to get a model ready, in a fresh process on Linux. Prints a Markdown table.

usage: benchmarks/run loading MODEL ...

Each model is compiled with an empty cache, and then again from that cache.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from absl import app

from benchmarks.suite import find_models, print_header, print_row
from qfuse.system import cpu_name

_SCRIPT = """
import re, sys, time
from qfuse import compile
imported = time.process_time()
model = compile(sys.argv[1])
memory = dict(re.findall(r"(\\w+):\\s+(\\d+) kB", open("/proc/self/status").read()))
print(imported, time.process_time(), memory["VmRSS"], memory["VmHWM"])
"""


def _measure(model: Path, cache: str) -> list[float]:
    output = subprocess.check_output([sys.executable, "-c", _SCRIPT, model], env=os.environ | {"QFUSE_CACHE": cache})
    return list(map(float, output.split()))


def main(argv: list[str]) -> None:
    print_header("Model", "Its MiB", "Seconds", "From the cache", "Resident MiB", "Peak MiB")
    for model in find_models(argv[1:]):
        with tempfile.TemporaryDirectory() as cache:
            (_, cold, resident, peak), (imported, warm, *_) = _measure(model, cache), _measure(model, cache)
        times = f"{cold:.1f}", f"{warm - imported:.2f}"
        print_row(model.stem, str(model.stat().st_size >> 20), *times, f"{resident / 1024:.0f}", f"{peak / 1024:.0f}")
    print(f"\n{cpu_name()}. CPU time: the whole process's, and from the cache that of `compile` alone.")


if __name__ == "__main__":
    app.run(main)
