"""Counts under QEMU the instructions that one run takes, on targets that cannot be timed here. Prints a Markdown table.

usage: python -m benchmarks.instructions MODEL.tflite ...
"""

import re
import sys
import tempfile
from pathlib import Path

import qfuse
from qfuse.api.loading import ModelFile
from qfuse.api.samples import random_inputs
from qfuse.frontends.options import ImportOptions
from tests.support import c_program

PLATFORMS = {
    "NEON with dot product": c_program.aarch64("cortex-a76"),
    "NEON": c_program.aarch64("cortex-a53"),
    "Cortex-M4": c_program.cortex_m("cortex-m4"),
}
# The axis of each op's weights that the output's channels run along.
_CHANNEL_AXES = {"tfl.conv_2d": 0, "tfl.fully_connected": 0, "tfl.depthwise_conv_2d": -1}


def multiply_accumulates(path: Path) -> int:
    return sum(
        op.results[0].shaped.size * op.operands[1].shaped.size // op.operands[1].shape[_CHANNEL_AXES[op.name]]
        for op in ModelFile.read(path).load(ImportOptions()).walk()
        if op.name in _CHANNEL_AXES
    )


def instructions(path: Path, platform: c_program.Platform) -> int:
    """QEMU logs each block of instructions when it translates it, and again each time that it runs it."""
    model = qfuse.interpret(path)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        c_program.build(folder, platform, [c_program.Case("model", path, model, [random_inputs(model.inputs)])])
        c_program.run(folder, platform, "-d", "in_asm,exec,nochain", "-D", "trace")
        sizes, block, total = dict[str, int](), 0, 0
        with open(folder / "trace") as trace:
            for line in trace:
                block += line.startswith("0x")
                if found := re.match(r"Trace \d+: (\w+) \[.*\] (\S*)", line):
                    if block:
                        sizes[found[1]], block = block, 0
                    if total and found[2] in ("main", "drive_model"):
                        break
                    total += sizes[found[1]] * bool(total or found[2] == "model_run")
    return total


def main() -> None:
    print(f"| Model | {' | '.join(PLATFORMS)} |\n|{' --- |' * (1 + len(PLATFORMS))}")
    for path in map(Path, sys.argv[1:]):
        ratios = (instructions(path, platform) / multiply_accumulates(path) for platform in PLATFORMS.values())
        print(f"| {path.stem} | {' | '.join(f'{ratio:.2f}' for ratio in ratios)} |")


if __name__ == "__main__":
    main()
