"""C programs give the bits that Python gives: here, and under QEMU on other CPUs."""

import functools
import platform
import re
import subprocess

import numpy as np
import pytest

import qfuse
from qfuse.tools.cli.main import main
from tests.support import c_program
from tests.support.c_program import HOST, RV32IMC, aarch64, cortex_m, x86
from tests.support.layers import awkward_network
from tests.support.shared import SHARED

MODELS = SHARED / "models/tflite"
TINY = ["tiny_kws_int8", "tiny_ad01_int8", "tiny_resnet_int8", "tiny_vww_int8"]
STATEFUL = ["mww_okay_nabu", "tflm_mnist_lstm_int8"]
FEW = ["tiny_kws_int8", "mww_okay_nabu"]
LARGE = ["coral_mobilenet_v2_int8"]
UNSUPPORTED_CPU = 2
INTEGER_HELPER = re.compile(
    r"(__aeabi_)?mem(cpy|set|move|clr)\d?|__aeabi_(u?[il]div(mod)?|lmul|l[al]s[lr])|__\w+[sd]i3"
)

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it builds x86-64 programs")


@functools.cache
def case(name):
    path = MODELS / f"{name}.tflite"
    model, random = qfuse.compile(path), np.random.default_rng(0)

    def noise(spec, spread):
        limits = np.iinfo(spec.dtype)
        values = random.normal(spec.zero_point, spread, np.abs(spec.shape))
        return values.clip(limits.min, limits.max).astype(spec.dtype)

    spreads = (10, 90) if name in LARGE else (3, 10, 30, 90)
    return c_program.Case(name, path, model, [[noise(spec, spread) for spec in model.inputs] for spread in spreads])


@pytest.mark.parametrize(
    ("where", "names"),
    [
        pytest.param(HOST, TINY + STATEFUL + LARGE, id="host"),
        pytest.param(x86("haswell", "max"), TINY[:1], id="avx2", marks=on_x86),
        pytest.param(x86("generic", "qemu64"), TINY[:1], id="sse2", marks=on_x86),
        pytest.param(aarch64("neoverse-v1", "max"), TINY[:2] + STATEFUL[:1], id="neon-matrix"),
        pytest.param(aarch64("cortex-a76"), TINY + STATEFUL + LARGE, id="neon-dot"),
        pytest.param(aarch64("cortex-a53"), TINY + STATEFUL, id="neon"),
        pytest.param(cortex_m("cortex-m0plus", "soft"), FEW, id="cortex-m0plus"),
        pytest.param(cortex_m("cortex-m4"), TINY + STATEFUL, id="cortex-m4-hard"),
        pytest.param(cortex_m("cortex-m4", "soft"), FEW, id="cortex-m4-soft"),
        pytest.param(cortex_m("cortex-m55"), TINY + STATEFUL, id="cortex-m55"),
        pytest.param(RV32IMC, FEW, id="rv32imc"),
    ],
)
def test_one_program_with_all_models_gives_the_same_bits(tmp_path, where, names):
    c_program.assert_same_bits(tmp_path, where, list(map(case, names)))
    for name in names:
        listing = subprocess.check_output(
            ["readelf", "--wide", "--syms", "--sections", tmp_path / f"{name}.o"], text=True
        )
        symbols = re.findall(r"(?:GLOBAL|WEAK) +\w+ +(\w+) (\S+)", listing)
        assert {symbol for section, symbol in symbols if section != "UND"} == {f"{name}_init", f"{name}_run"}
        undefined = [symbol for section, symbol in symbols if section == "UND"]
        assert all(INTEGER_HELPER.fullmatch(symbol) for symbol in undefined), undefined
        assert " WA " not in listing


@pytest.mark.parametrize(
    ("where", "cpus"),
    [
        pytest.param(x86("any", ""), {"max,-avx512f,-avx-vnni": "3", "max,-xsave": "4", "qemu64": "4"}, marks=on_x86),
        (aarch64("any"), {"cortex-a76": "0", "cortex-a53": "1"}),
    ],
    ids=["x86-64", "aarch64"],
)
def test_one_file_runs_the_best_code_that_each_cpu_has(tmp_path, where, cpus):
    """`cpus` has the number of the program that each must run. QEMU's log names the functions that ran."""
    cases = list(map(case, FEW))
    c_program.build(tmp_path, where, cases)
    for cpu, number in cpus.items():
        assert (
            c_program.run(tmp_path, where._replace(runner=(*where.runner[:-1], cpu)), "-d", "in_asm", "-D", "log") == 0
        )
        c_program.assert_outputs(tmp_path, cases)
        assert {*re.findall(r"^IN: run\.(\d)", (tmp_path / "log").read_text(), re.MULTILINE)} == {number}
    if where.compiler == ("cc",):
        assert c_program.run(tmp_path, HOST) == 0
        c_program.assert_outputs(tmp_path, cases)


def disassembly(path):
    return subprocess.check_output(["arm-none-eabi-objdump", "-marmv8.1-m.main", "-dr", path], text=True)


@pytest.mark.parametrize("cpu", ["cortex-m7", "cortex-m55"])
@pytest.mark.parametrize("optimize", ["speed", "memory"])
def test_an_integer_model_uses_no_floating_point(tmp_path, cpu, optimize):
    network, where = awkward_network(), cortex_m(cpu)
    (path := tmp_path / "net.tflite").write_bytes(network.model)
    where = where._replace(flags=(*where.flags, f"--optimize={optimize}"))
    c_program.assert_same_bits(tmp_path, where, [c_program.Case("net", path, qfuse.interpret(path), network.calls)])
    listing = disassembly(tmp_path / "net.o")
    assert ("smlad" if cpu == "cortex-m7" else "vmlava.s8") in listing
    # Helium moves a lane of any type with `vmov.f32`, which needs no FPU.
    assert not re.search(r"\tv\w+" if cpu == "cortex-m7" else r"(?<!vmov)\.f(16|32|64)", listing)
    assert all(map(INTEGER_HELPER.fullmatch, re.findall(r"__\w+", listing)))


@pytest.mark.parametrize("named", [False, True])
def test_double_precision_is_used_only_if_it_is_named(tmp_path, named):
    (path := tmp_path / "floats.mlir").write_text(FLOATS.replace("FLOAT", "f64"))
    flags = [*cortex_m("cortex-m7").flags, *["--target_features=+fp64"] * named]
    assert main(["compile", str(path), f"--out={tmp_path}", *flags]) == 0
    assert (".f64" in disassembly(tmp_path / "floats.o")) == named


@pytest.mark.parametrize(
    "where",
    [
        pytest.param(x86("haswell", "qemu64"), marks=on_x86),
        pytest.param(x86("haswell", "max,-xsave"), marks=on_x86),
        pytest.param(x86("alderlake", "max,-avx-vnni"), marks=on_x86),
        pytest.param(x86("cascadelake", "max,-avx512f"), marks=on_x86),
        pytest.param(x86("sapphirerapids", "max"), marks=on_x86),
        pytest.param(x86("cascadelake,haswell", "Nehalem"), marks=on_x86),
        aarch64("cortex-a76", "cortex-a53"),
        aarch64("neoverse-v1", "cortex-a76"),
    ],
    ids=lambda where: where.runner[-1],
)
def test_a_cpu_that_lacks_a_feature_gets_an_error(tmp_path, where):
    c_program.build(tmp_path, where, [case("tiny_ad01_int8")])
    assert c_program.run(tmp_path, where) == UNSUPPORTED_CPU


FLOATS = """
!T = tensor<1500xFLOAT>
#all = affine_map<(i) -> (i)>
func.func @main(%a: !T, %b: !T) -> (!T, !T, !T, !T, !T) {
  %e = tensor.empty() : !T
  %r:5 = linalg.generic {indexing_maps = [#all, #all, #all, #all, #all, #all, #all], iterator_types = ["parallel"]}
      ins(%a, %b : !T, !T) outs(%e, %e, %e, %e, %e : !T, !T, !T, !T, !T) {
  ^bb0(%x: FLOAT, %y: FLOAT, %o0: FLOAT, %o1: FLOAT, %o2: FLOAT, %o3: FLOAT, %o4: FLOAT):
    %0 = math.sqrt %x : FLOAT
    %1 = arith.maximumf %x, %y : FLOAT
    %2 = arith.minimumf %x, %y : FLOAT
    %3 = arith.maxnumf %x, %y : FLOAT
    %4 = math.floor %x : FLOAT
    linalg.yield %0, %1, %2, %3, %4 : FLOAT, FLOAT, FLOAT, FLOAT, FLOAT
  } -> (!T, !T, !T, !T, !T)
  return %r#0, %r#1, %r#2, %r#3, %r#4 : !T, !T, !T, !T, !T
}
"""


@pytest.mark.parametrize(("abi", "bits"), [("soft", 32), ("hard", 32), ("hard", 64)])
def test_floats_need_no_libm(tmp_path, abi, bits):
    dtype, path = np.dtype(f"float{bits}"), tmp_path / "floats.mlir"
    path.write_text(FLOATS.replace("FLOAT", f"f{bits}"))
    a, b = np.frombuffer(np.random.default_rng(0).bytes(3000 * dtype.itemsize), dtype).reshape(2, -1).copy()
    limits = np.finfo(dtype)
    edges = [0, -0.0, 1, -1, 4, np.inf, -np.inf, np.nan, limits.max, limits.smallest_subnormal, limits.tiny / 3]
    a[:121], b[:121] = np.repeat(edges, 11), np.tile(edges, 11)
    c_program.build(
        tmp_path, cortex_m("cortex-m4", abi), [c_program.Case("floats", path, qfuse.interpret(path), [[a, b]])]
    )
    assert c_program.run(tmp_path, cortex_m("cortex-m4", abi)) == 0
    with np.errstate(invalid="ignore"):
        quiet_a, quiet_b = (np.where(np.isnan(each), np.nan, each) for each in (a, b))
        expected = [np.sqrt(a), np.maximum(a, b), np.minimum(a, b), np.fmax(quiet_a, quiet_b), np.floor(a)]
    np.testing.assert_array_equal(np.fromfile(tmp_path / "floats.out", dtype).reshape(10, -1)[:5], expected)


def test_keyword_spotting_fits_a_small_flash(tmp_path):
    assert (
        main(
            ["compile", str(MODELS / "tiny_kws_int8.tflite"), f"--out={tmp_path}", *cortex_m("cortex-m4", "soft").flags]
        )
        == 0
    )
    assert (tmp_path / "tiny_kws_int8.o").stat().st_size < 64_000
