"""The C++ class, and the examples that need a C compiler, CMake or Dask."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import qfuse
from qfuse.tools.cli.main import main
from tests.support.c_program import STRICT
from tests.support.shared import SHARED
from tests.support.small_models import scaling

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_cpp(body):
    Path("main.cc").write_text(f'#include "m.h"\n#include <cassert>\n#include <cstdio>\nint main() {{ {body} }}\n')
    subprocess.run(["c++", "-std=c++11", "-fsanitize=address", *STRICT, "main.cc", "m.o"], check=True)
    return subprocess.check_output("./a.out", env={"ASAN_OPTIONS": "detect_leaks=0"})


def test_a_program_for_tfcompile(capsys):
    stem = SHARED / "mlir/kernel_fusion/tf2.3/fadd_quant.mlir"
    config = Path("config.pbtxt")
    config.write_text(Path(f"{stem}.config.pbtxt").read_text().replace("feed {", 'feed { name: "lhs"', 1))
    flags = ["--experimental_quantize", "--cpp_class=::test::fadd_quant", "--out_header=m.h"]
    assert main(["compile", f"--graph={stem}.pbtxt", f"--config={config}", "--out_function_object=m.o", *flags]) == 0
    regions = capsys.readouterr().err
    assert regions.count('"quant.region"') == 1
    assert "mhlo.add %arg0, %arg1" in regions
    assert 'logical_kernel = "generic.add"' in regions
    output = run_cpp("""
      test::fadd_quant add;
      for (int i = 0; i < add.arg0_count(); ++i) add.arg_lhs_data()[i] = 3.3f * i, add.arg1(i / 4, i % 4) = 50 - i;
      assert(add.Run() && add.LookupArgIndex("lhs") == 0 && add.LookupResultIndex("lhs") == -1);
      assert(&add.result0(1, 2) == add.result0_data() + 6 && add.arg_size(1) == 32);
      std::fwrite(add.result0_data(), 1, add.result0_size(), stdout);

      test::fadd_quant borrower(test::fadd_quant::AllocMode::RESULTS_PROFILES_AND_TEMPS_ONLY);
      assert(!borrower.Run() && borrower.error_msg() != "");
      borrower.set_arg_lhs_data(add.arg0_data());
      borrower.set_arg_data(1, add.arg1_data());
      assert(borrower.Run());
      std::fwrite(borrower.result_data(0), 1, 32, stdout);""")
    steps = np.arange(8, dtype=np.float32).reshape(2, 4)
    expected = qfuse.compile(f"{stem}.pbtxt", config=config)(np.float32(3.3) * steps, 50 - steps)
    assert len(np.unique(expected)) == 8
    assert output == expected.tobytes() * 2


@pytest.mark.parametrize("name", ['*/ #error "\\\n??/ \0 é1', "data", ""])
def test_names_stay_text(name):
    Path("model").write_bytes(scaling(2, '"' + "".join(f"\\{byte:02X}" for byte in name.encode()) + '"'))
    assert main(["compile", "model", "--out=.", "--name=m", "--cpp_class=M"]) == 0
    assert run_cpp("std::fwrite(M_INPUT0_NAME, 1, sizeof M_INPUT0_NAME - 1, stdout);") == name.encode()


def build_with_cmake(example):
    command = Path("qfuse").absolute()
    command.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m qfuse.tools.cli.main "$@"\n')
    command.chmod(0o755)
    subprocess.run(["cmake", "-S", EXAMPLES / example, "-B", "build", f"-DQFUSE={command}"], check=True)
    subprocess.run(["cmake", "--build", "build"], check=True)


def test_cmake_example():
    build_with_cmake("cmake")
    assert subprocess.check_output("build/classify", text=True).startswith("It is a 7")


def test_firmware_example():
    build_with_cmake("firmware")
    command = ["cmake", "--build", "build", "--target", "run"]
    output = subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True, timeout=60)
    assert [line for line in output.splitlines() if not line.startswith("[")] == ["rising", "falling", "rising", "done"]


def test_dask_example_outlives_a_worker(tmp_path):
    command, environment = [sys.executable, EXAMPLES / "dask/score.py"], os.environ | {"TMPDIR": str(tmp_path)}
    output = subprocess.check_output(command, env=environment, text=True, timeout=200)
    assert "Killed a worker" in output
    assert "equal those of the plain call" in output
