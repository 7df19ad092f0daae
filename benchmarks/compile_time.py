"""Times qfuse's compiler beside `iree-compile`, each in a fresh process and with no cache. Prints a Markdown table.

usage: benchmarks/run compile_time [MODEL ...] [--runs=N]

A MODEL is a .tflite file or a name in the model zoo; the default is the five MLPerf Tiny models and MobileNetV2.
IREE's input is prepared with `mlir-opt-22`, from Debian's mlir-22-tools.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

import tflite
from absl import app, flags

from benchmarks.suite import TINY, find_models, print_header, print_row
from qfuse.system import cpu_name

_RUNS = flags.DEFINE_integer("runs", 3, "Runs of each compiler on each model. The fastest counts.", lower_bound=1)

_MLIR_OPT = "mlir-opt-22"
_IREE_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
    "--iree-opt-data-tiling",
)

Command = list[str | Path]


def _seconds(command: Command) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, text=True)
    return time.perf_counter() - start


def _qfuse_command(model: Path) -> Command:
    return [sys.executable, "-c", "import sys, qfuse; qfuse.compile(sys.argv[1], cache=False)", model]


def _with_fixed_sizes(model: Path) -> bytearray:
    """The model with its free sizes set to their stored values, which are those that qfuse compiles for."""
    data = bytearray(model.read_bytes())
    graph = tflite.Model.GetRootAs(data).Subgraphs(0)
    for tensor in map(graph.Tensors, range(graph.TensorsLength())):
        if tensor.ShapeSignatureLength():
            tensor.ShapeSignatureAsNumpy()[:] = tensor.ShapeAsNumpy()
    return data


def _iree_command(model: Path, scratch: Path) -> Command:
    """Converts the model to TOSA first, which is not counted. IREE reads that text only in the generic form."""
    fixed, tosa, generic = scratch / "fixed.tflite", scratch / "tosa.mlir", scratch / "generic.mlir"
    fixed.write_bytes(_with_fixed_sizes(model))
    _seconds(["tosa-converter-for-tflite", fixed, "--text", "-o", tosa])
    _seconds([_MLIR_OPT, tosa, "-mlir-print-op-generic", "-o", generic])
    return ["iree-compile", generic, *_IREE_FLAGS, "-o", scratch / "model.vmfb"]


def _race(model: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        commands = _iree_command(model, Path(scratch)), _qfuse_command(model)
        theirs, ours = zip(*(map(_seconds, commands) for _ in range(_RUNS.value)), strict=True)
    return min(theirs), min(ours)


def main(argv: list[str]) -> int:
    models = find_models(argv[1:] or (*TINY, "keras_mobilenet_v2_int8"))
    if not shutil.which(_MLIR_OPT):
        raise app.UsageError(f"{_MLIR_OPT} is missing: apt-get install mlir-22-tools")
    print_header("Model", f"IREE {metadata.version('iree-base-compiler')}", "qfuse", "Ratio")
    ratios = []
    for model in models:
        try:
            theirs, ours = _race(model)
        except subprocess.CalledProcessError as error:
            print(f"{model.stem}: {error.cmd[0]} failed:\n{error.stderr[:2000]}", file=sys.stderr)
            continue
        ratios.append(theirs / ours)
        print_row(model.stem, f"{theirs:.2f}", f"{ours:.2f}", f"{ratios[-1]:.2f}")
    if ratios:
        print_row(f"Geometric mean of {len(ratios)}", "", "", f"**{statistics.geometric_mean(ratios):.2f}**")
    print(f"\n{cpu_name()}. Seconds of wall time for a whole process, the best of {_RUNS.value}.")
    print("qfuse's time includes starting Python. IREE's leaves out the conversion to TOSA.")
    return int(len(ratios) < len(models))


if __name__ == "__main__":
    app.run(main)
