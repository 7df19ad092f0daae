import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from qfuse.backends.cpu.aot import features
from qfuse.backends.cpu.aot.machines import aot_machine, aot_machines, normalized
from qfuse.backends.cpu.targets import TARGETS
from qfuse.tools.cli.main import main
from tests.support.running import run_everywhere
from tests.support.small_models import DIGITS, scaling


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("2 times.mlir").write_bytes(scaling(2))


def test_plans_for_other_cpus_run_here():
    image = np.random.default_rng(0).integers(-128, 128, (1, 8, 8, 1), np.int8)
    (scores,) = run_everywhere(DIGITS, [image], cpus=("cortex-a76", "cortex-a53", "cortex-m4"))
    assert len(np.unique(scores)) > 2


def test_equal_input_gives_equal_bytes():
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-m", "qfuse.tools.cli.main", "compile", DIGITS, f"--out={seed}"]
        subprocess.run(command, env=environment, check=True)
    for file in ("digits_int8.o", "digits_int8.h"):
        assert Path("1", file).read_bytes() == Path("2", file).read_bytes()


def test_the_header_describes_the_tensors():
    assert main(["compile", str(DIGITS), "--out=a/b", "--name=net", "--reference=tflm", "--input_shapes=3,8,8,1"]) == 0
    header = Path("a/b/net.h").read_text()
    for line in (
        '#define NET_REFERENCE "tflm"',
        "#define NET_INPUT0_SHAPE {3, 8, 8, 1}",
        "#define NET_OUTPUT0_SCALE 0.00390625f",
        "#define NET_OUTPUT0_ZERO_POINT (-128)",
        "int net_run(void *arena, const int8_t *in_image, int8_t *out_scores);",
    ):
        assert line in header.splitlines()


def test_parameters_are_named_after_the_tensors_whatever_those_are_called():
    names = ["int", "a/b:0", "a_b_0", "a_b_0_input2", "__LINE__", "ü", "input6", "*/ x", "n" * 47 + "/long", "arena"]
    ports = ", ".join(f'%x{index}: !T {{qfuse.name = "{name}"}}' for index, name in enumerate(names))
    text = f'!T = tensor<i8> func.func @main({ports}) -> (!T {{qfuse.name = "int"}}) {{ return %x0 : !T }}'
    Path("names.mlir").write_bytes(text.encode())
    assert main(["compile", "names.mlir", "--out=."]) == 0
    (declaration,) = re.findall(r"^int names_run\((.*)\);", Path("names.h").read_text(), re.MULTILINE)
    assert re.findall(r"\*(\w+)", declaration) == [
        *("arena", "in_int", "in_a_b_0", "in_a_b_0_input2", "in_a_b_0_input2_input3", "in_LINE", "input5", "input6"),
        *("in_x", "in_" + "n" * 47, "in_arena", "out_int"),
    ]


@pytest.mark.parametrize(
    ("arguments", "notes"),
    [([str(DIGITS)], 1), ([str(DIGITS), "--input_shapes=1,8,8,1"], 0), (["2 times.mlir"], 0)],
)
def test_a_note_says_when_a_free_size_is_fixed(arguments, notes, capfd):
    assert main(["compile", *arguments, "--out=out"]) == 0
    note = "note: 'image' has free sizes, and the code takes only [1, 8, 8, 1]; --input_shapes chooses others"
    assert capfd.readouterr().err.splitlines() == [f"{note}, and --max_sizes keeps them free"] * notes


@pytest.mark.parametrize(
    ("arguments", "targets"),
    [
        (("x86_64-linux-gnu", "any", None), "amx avx512vnni avxvnni avx2 portable"),
        (("x86_64-pc-windows-msvc", "any", None), "avx512vnni avxvnni avx2 portable"),
        (("x86_64-apple-darwin", "sapphirerapids,skylake-avx512", None), "avx512vbmi avx512"),
        (("x86_64-linux-gnu", "generic, znver2,haswell,znver4", None), "avx512vbmi avx2 portable"),
        (("x86_64-linux-gnu", "any", "+avx2"), "avx2"),
        (("aarch64-linux-gnu", "any", None), "neondot neon"),
        (("arm64-apple-darwin", "any", None), "neondot"),
        (("arm64-apple-macosx13", "any", None), "neondot"),
        (("arm64-apple-ios", "any", None), "neon"),
        (("thumbv7em-none-eabi", "any", None), "dsp"),
    ],
)
def test_several_cpus_give_their_targets_with_the_best_first(arguments, targets):
    assert [each.target.name for each in aot_machines(*arguments, None)] == targets.split()


def test_any_file_name_gives_a_c_name():
    assert main(["compile", "2 times.mlir", "--out=out"]) == 0
    assert sorted(os.listdir("out")) == ["model_2_times.h", "model_2_times.o"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "name a folder with --out"),
        (["--out=out", "--name=../x"], "C identifier"),
        (["--out=out", "--cpp_class=a::{}"], "C++ class name"),
        (["--out=out", "--target_triple=vax"], "expected an LLVM triple"),
        (["--out=out", "--target_triple=powerpc-linux-gnu"], "little-endian"),
        (["--out=out", "--target_triple=aarch64-linux-gnu", "--target_cpu=haswell"], "cortex-a76"),
        (["--out=out", "--target_triple=thumbv7em-none-eabi", "--target_cpu=m4"], "no CPU 'm4'"),
        (["--out=out", "--target_triple=thumbv7em-none-eabi", "--target_cpu=host"], "name a CPU"),
        (["--out=out", "--target_triple=thumbv7em-none-eabi", "--target_cpu=cortex-m0"], "'cortex-m0' cannot run"),
        (["--out=out", "--target_triple=armv7a-none-eabi", "--target_cpu=cortex-m4"], "'cortex-m4' cannot run"),
        (["--out=out", "--target_triple=thumbv7em-none-eabi", "--target_cpu=cortex-a7"], "no CPU 'cortex-a7'"),
        (["--out=out", "--target_triple=riscv32-none-elf", "--target_cpu=sifive-u74"], "the CPU 'sifive-u74'"),
        (["--out=out", "--target_triple=thumbv6m-none-eabihf"], "has no FPU"),
        (["--out=out", "--target_triple=xtensa-none-elf"], "lacks the architecture 'xtensa'"),
        (["--out=out", "--target_triple=thumbv7em-none-eabi", "--target_features=dsp"], "start with + or -"),
        (["--out=out", "--target_triple=thumbv7em-none-eabi", "--target_features=+fast"], "no feature '+fast'"),
        (["--out=out", "--target_triple=thumbv7em-none-eabi", "--target_abi=ilp32"], "soft, softfp or hard"),
        (["--out=out", "--target_triple=riscv32imc-none-elf", "--target_abi=ilp32d"], "'ilp32d' does not suit"),
        (["--out=out", "--target_triple=x86_64-linux-gnu", "--target_abi=hard"], "has one ABI"),
        (["--out=out", "--target_triple=arm-none-eabi", "--target_cpu=cortex-m4,cortex-m0"], "name one CPU"),
        (["--out=out", "--target_triple=arm64-apple-darwin", "--target_cpu=apple-m1,generic"], "name one CPU"),
        (["--out=2 times.mlir"], "cannot make the folder"),
        (["--out_function_object=x.o", "--out_header=missing/x.h"], "cannot write the file"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(flags, message, capfd):
    assert main(["compile", "2 times.mlir", *flags]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert message in line
    assert os.listdir() == ["2 times.mlir"]


@pytest.mark.parametrize(
    ("triple", "expected"),
    [
        ("thumbv7em-none-eabihf", "thumbv7em-unknown-none-eabihf"),
        ("thumbv7em-eabihf", "thumbv7em-unknown-none-eabihf"),
        ("aarch64-linux-gnu", "aarch64-unknown-linux-gnu"),
        ("x86_64-pc-linux", "x86_64-pc-linux"),
        ("arm64-apple-darwin", "arm64-apple-darwin"),
    ],
)
def test_each_part_of_a_triple_gets_its_place(triple, expected):
    assert normalized(triple) == expected


@pytest.mark.parametrize(
    ("arguments", "target"),
    [
        (("thumbv7em-none-eabi",), "dsp"),
        (("arm-none-eabi", "cortex-m0plus"), "thumb1"),
        (("thumbv8m.main-none-eabi",), "compact"),
        (("thumbv8m.main-none-eabi", "cortex-m33"), "dsp"),
        (("thumbv8m.main-none-eabi", "cortex-m33", "-dsp"), "compact"),
        (("thumbv8m.main-none-eabihf", "cortex-m55"), "helium"),
        (("thumbv8.1m.main-none-eabihf", "cortex-m55", "-mve"), "dsp"),
        (("thumbv8.1m.main-none-eabi", "cortex-m55"), "dsp"),
        (("thumbv8.1m.main-none-eabi", "cortex-m55", "+mve"), "helium"),
        (("arm-none-eabi", "cortex-m85", None, "softfp"), "helium"),
        (("riscv32imc-unknown-none-elf",), "riscv"),
        (("x86_64-linux-gnu", None, "+avx2"), "avx2"),
        (("x86_64-linux-gnu", "znver4", "-avx512f"), "avx2"),
        (("x86_64-linux-gnu", None, "+amx-int8"), "amx"),
        (("x86_64-linux-gnux32", "sapphirerapids"), "avx512vbmi"),
        (("x86_64-linux-gnu", "sapphirerapids", "-amx-int8"), "avx512vbmi"),
        (("aarch64-linux-gnu", None, "+i8mm"), "neonmatrix"),
        (("aarch64-linux-gnu", None, "+dotprod"), "neondot"),
        (("aarch64-linux-gnu", "cortex-a76", "-dotprod"), "neon"),
    ],
)
def test_the_kernels_follow_from_the_features(arguments, target):
    assert aot_machine(*arguments).target.name == target


@pytest.mark.parametrize(
    ("flags", "abi"),
    [
        (["--target_triple=riscv64-linux-gnu"], "double"),
        (["--target_triple=riscv32imc-unknown-none-elf"], "soft"),
        (["--target_triple=riscv32-none-elf", "--target_features=+m,+f"], "single"),
        (["--target_triple=riscv32imafc-none-elf", "--target_abi=ilp32"], "soft"),
    ],
)
def test_a_risc_v_object_has_its_abi_and_multiplies_in_hardware(flags, abi):
    assert main(["compile", str(DIGITS), "--out=.", "--name=net", *flags]) == 0
    data = Path("net.o").read_bytes()
    elf_flags = data[36 if data[4] == 1 else 48]
    assert ("soft", "single", "double")[elf_flags >> 1 & 3] == abi
    assert b"__mul" not in data


def test_inspect_gives_the_sizes_of_the_object_file(capfd):
    flags = [str(DIGITS), "--target_triple=thumbv7em-none-eabihf", "--target_cpu=cortex-m7", "--optimize=memory"]
    assert main(["compile", *flags, "--out=.", "--name=net"]) == main(["inspect", *flags, "--json"]) == 0
    report, header = json.loads(capfd.readouterr().out), Path("net.h").read_text().splitlines()
    assert f"#define NET_ARENA_BYTES {report['arena_bytes']}" in header
    assert f"#define NET_STACK_BYTES {report['stack_bytes']}" in header
    assert report["code_bytes"] + report["constant_bytes"] <= report["flash_bytes"] < Path("net.o").stat().st_size


def test_every_x86_feature_can_be_asked_for():
    used = {feature for target in TARGETS.values() if target.architecture == "x86_64" for feature in target.features}
    assert used <= features._CPUID_BITS.keys()
