"""Prints a Markdown table of the bytes that models take on a Cortex-M4, beside those under TensorFlow Lite Micro.

usage: python -m benchmarks.footprint MODEL.tflite ...
"""

import re
import subprocess
import sys
from pathlib import Path

from qfuse.api.export import export
from qfuse.api.loading import ModelFile
from qfuse.backends.cpu.aot.machines import aot_machine
from qfuse.frontends.options import ImportOptions

# The runtime tells its arena only by printing it.
_ASK_TFLM = """
import sys
from tflite_micro import runtime
config = runtime.InterpreterConfig.kAllocationRecording
runtime.Interpreter.from_file(sys.argv[1], arena_size=1 << 24, intrepreter_config=config).print_allocations()
"""


def main() -> None:
    print("| Model | .tflite | TFLM's arena | Its head | Flash | Arena | Stack | Small: flash | Arena | Stack |")
    print(f"| --- |{' ---: |' * 9}")
    machine = aot_machine("thumbv7em-none-eabihf", "cortex-m4")
    for path in map(Path, sys.argv[1:]):
        told = subprocess.check_output([sys.executable, "-c", _ASK_TFLM, path], stderr=subprocess.STDOUT, text=True)
        sizes = [path.stat().st_size, *map(int, re.findall(r"Arena allocation (?:total|head) (\d+)", told))]
        for optimize in ("speed", "memory"):
            library = export(
                ModelFile.read(path), ImportOptions(reference="tflm"), "model", [machine], optimize
            ).library
            sizes += [library.flash_bytes, library.arena_bytes, library.stack_bytes]
        print(f"| {path.stem} | {' | '.join(f'{size:,}' for size in sizes)} |")


if __name__ == "__main__":
    main()
