"""Counts under QEMU the instructions that one run takes, on targets that cannot be timed here. Prints a Markdown table.

usage: python -m benchmarks.instructions [--cpus=cortex-m4,...] [--FLAG_OF_COMPILE=...] MODEL.tflite ...
"""

import argparse
import re
import tempfile
from pathlib import Path

import qfuse
from qfuse.api.loading import ModelFile
from qfuse.api.samples import random_inputs
from qfuse.frontends.options import ImportOptions
from tests.support import c_program

PLATFORMS = {
    "neoverse-v1": c_program.aarch64("neoverse-v1", "max"),
    "cortex-a76": c_program.aarch64("cortex-a76"),
    "cortex-a72": c_program.aarch64("cortex-a72"),
    "cortex-m55": c_program.cortex_m("cortex-m55"),
    "cortex-m4": c_program.cortex_m("cortex-m4"),
    "cortex-m0plus": c_program.cortex_m("cortex-m0plus", "soft"),
    "rv32imc": c_program.RV32IMC,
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
        # The log takes some of Helium's instructions for two, so there each is made a block of its own.
        singly = platform.runner == PLATFORMS["cortex-m55"].runner
        c_program.run(folder, platform, *["-singlestep"] * singly, "-d", "in_asm,exec,nochain", "-D", "trace")
        sizes, block, total = dict[str, int](), 0, 0
        with open(folder / "trace") as trace:
            for line in trace:
                block += line.startswith("0x")
                if found := re.match(r"Trace \d+: (\w+) \[.*\] (\S*)", line):
                    if block:
                        sizes[found[1]], block = 1 if singly else block, 0
                    if total and found[2] in ("main", "drive_model"):
                        break
                    total += sizes[found[1]] * bool(total or found[2] == "model_run")
    return total


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--cpus", default=",".join(PLATFORMS))
    parser.add_argument("models", nargs="+", type=Path)
    arguments, flags = parser.parse_known_args()
    cpus = arguments.cpus.split(",")
    print("Millions of instructions, and in brackets those for each multiply-accumulate.\n")
    print(f"| Model | {' | '.join(cpus)} |\n| --- |{' ---: |' * len(cpus)}")
    for path in arguments.models:
        platforms = (PLATFORMS[cpu]._replace(flags=(*PLATFORMS[cpu].flags, *flags)) for cpu in cpus)
        counts, work = [instructions(path, platform) for platform in platforms], multiply_accumulates(path)
        print(f"| {path.stem} | {' | '.join(f'{count / 1e6:.3g} ({count / work:.2f})' for count in counts)} |")


if __name__ == "__main__":
    main()
