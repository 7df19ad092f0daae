"""Times qfuse-opt against mlir-opt at parsing, verifying and printing, start-up included.

usage: python benchmarks/ir_text.py [--ops=100000] [--mlir_opt=mlir-opt-22]
"""

import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from absl import app, flags

_OPS = flags.DEFINE_integer("ops", 100_000, "The length of each chain of ops.")
_MEGABYTES = flags.DEFINE_integer("megabytes", 32, "The size of the constant.")
_REPEATS = flags.DEFINE_integer("repeats", 3, "Runs of each tool on each file; the quickest counts.")
_MLIR_OPT = flags.DEFINE_string("mlir_opt", "mlir-opt-22", "The tool to compare with.")


def chain(count: int, op: str, type: str, signature: str) -> str:
    body = "".join(f"  %{index + 1} = {op} %{index}, %x : {signature}\n" for index in range(count))
    return f"func.func @main(%0: {type}, %x: {type}) -> {type} {{\n{body}  return %{count} : {type}\n}}\n"


def varied(count: int) -> str:
    """No two ops have the same types, so nothing that is remembered from one line helps with another."""
    types = [f"tensor<{index + 1}xi32>" for index in range(count // 2)]
    lines = (
        f"  %e{n} = tensor.empty() : {type}\n  %{n} = tosa.add %e{n}, %e{n} : ({type}, {type}) -> {type}\n"
        for n, type in enumerate(types)
    )
    return f"func.func @main() {{\n{''.join(lines)}  return\n}}\n"


def weights(size: int) -> str:
    return f'%0 = arith.constant dense<"0x{random.Random(0).randbytes(size).hex()}"> : tensor<{size}xi8>\n'


def cpu_seconds(command: list[str]) -> float:
    def once() -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return min(once() for _ in range(_REPEATS.value))


def main(_: list[str]) -> None:
    tensor, count = "tensor<4x8xi32>", _OPS.value
    texts = {"empty file": ""}
    for size in (count, 2 * count):
        texts[f"{size:,} arith.addi"] = chain(size, "arith.addi", "i32", "i32")
        texts[f"{size:,} tosa.add"] = chain(size, "tosa.add", tensor, f"({tensor}, {tensor}) -> {tensor}")
    texts[f"{count:,} ops, no two alike"] = varied(count)
    texts[f"{_MEGABYTES.value} MiB of weights"] = weights(_MEGABYTES.value * 2**20)
    print("| Input | qfuse-opt, CPU s | mlir-opt, CPU s | Ratio |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "input.mlir"
        for name, text in texts.items():
            path.write_text(text)
            ours = cpu_seconds([sys.executable, "-m", "qfuse.tools.opt.main", str(path)])
            theirs = cpu_seconds([_MLIR_OPT.value, str(path)])
            print(f"| {name} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.1f} |")


if __name__ == "__main__":
    app.run(main)
