"""AMX's plans: on the definitions of its instructions, and as machine code, which a CPU without AMX traps."""

import contextlib
import ctypes
import faulthandler
import resource
import struct
import threading
from dataclasses import replace

import numpy as np
import pytest

import qfuse
from qfuse import system
from qfuse.api.pipeline import Goal
from qfuse.backends.cpu.aot import features
from qfuse.backends.cpu.codegen.function import Function
from qfuse.backends.cpu.codegen.matrices import matrix_registers
from qfuse.backends.cpu.generators.amx import generator
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.runtime import peak
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.backends.cpu.runtime.memory import allocate
from qfuse.backends.cpu.scheduling import shares
from qfuse.backends.cpu.targets import AMX, AVX512_VBMI
from qfuse.tools.cli.main import main
from tests.api.concurrency_test import in_child
from tests.cpu.generators_test import assert_exact, convolution_by, generators, matrix_product
from tests.support.amx import CAN_TRAP, HAS_AMX, trapping_cpu
from tests.support.layers import BYTE_PRODUCTS, Layers, lowered_kernels
from tests.support.running import assert_same, load, run_compiled, run_everywhere, run_free
from tests.support.tflite_builder import constant

CPU = "sapphirerapids"
traps = pytest.mark.skipif(not CAN_TRAP, reason="it needs Linux, and AVX-512 VBMI without AMX")


@pytest.fixture(autouse=True)
def at_any_cost(monkeypatch):
    """Small layers show the edges best, but are cheaper on vectors, and on one thread."""
    monkeypatch.setattr(shares, "useful_threads", lambda _function, _target, threads: threads)
    monkeypatch.setattr(shares, "worth_sharing", lambda _work, threads: threads > 1)
    monkeypatch.setattr(generator, "_nanoseconds", lambda *_: (0, 1))


@pytest.fixture(params=["definitions", "machine code"])
def machine(request):
    if request.param == "definitions":
        yield replace(jit_machine(), target=AMX.emulated())
        return
    if not CAN_TRAP and not HAS_AMX:
        pytest.skip("it needs AVX-512 VBMI")
    with trapping_cpu() if CAN_TRAP else contextlib.nullcontext():
        yield jit_machine(CPU)


@pytest.fixture
def cpu():
    """As machine code if this CPU allows, or else on the definitions."""
    with trapping_cpu() if CAN_TRAP else contextlib.nullcontext():
        yield CPU


def wide_layer():
    return convolution_by(np.random.default_rng(0).integers(-128, 128, (64, 1, 1, 64)), (1, 5, 8, 64), 3)


@pytest.mark.parametrize(
    ("shape", "channels", "size", "stride"),
    [
        ((1, 1, 31, 127), 127, 1, 1),
        ((1, 4, 8, 64), 64, 1, 1),
        ((1, 3, 11, 65), 65, 1, 1),
        ((2, 7, 7, 64), 96, 3, 1),
        ((1, 5, 33, 24), 112, 3, 2),
        ((1, 4, 64, 3), 64, 7, 2),
    ],
)
def test_a_convolution_at_the_edges_of_its_tiles(machine, shape, channels, size, stride):
    layers = Layers(channels)
    case = layers.case([layers.conv(layers.input(shape), channels, size, stride)])
    assert generators(case.model, CPU) == ["amx"]
    assert_exact(case, machine)


@pytest.mark.parametrize("weight", [-128, 127])
def test_extreme_weights(machine, weight):
    assert_exact(convolution_by(np.full((64, 2, 2, 128), weight), (1, 3, 7, 128), -128), machine)


@pytest.mark.parametrize("zero_point", [0, 120, 255])
def test_weights_with_a_zero_point_take_further_steps(cpu, zero_point):
    layers = Layers(1, "uint8")
    x, values = layers.input((1, 4, 8, 192)), layers.rng.integers(10, 240, (64, 1, 1, 192))
    values[5, 0, 0, 70:72] = 0, 255
    options = dict(padding="SAME", stride_h=1, stride_w=1, dilation_h_factor=1, dilation_w_factor=1)
    inputs = [
        x,
        constant(values, np.uint8, scale=0.01, zero_point=zero_point),
        constant([7] * 64, np.int32, scale=0.01 * x.scale),
    ]
    case = layers.case([layers.add("CONV_2D", inputs, (1, 4, 8, 64), **options)])
    assert generators(case.model, CPU) == ["amx"]
    assert_exact(case, jit_machine(cpu))


def mixed_network():
    layers = Layers(2)
    x = layers.conv(layers.input((1, 6, 10, 8)), 72, size=3, activation="RELU")
    pool = dict(padding="SAME", stride_h=1, stride_w=1, filter_height=3, filter_width=3)
    x = layers.add("MAX_POOL_2D", [x], x.shape, like=x, **pool)
    x = layers.add("ADD", [x, layers.conv(layers.conv(x, 64), 72, size=3)], x.shape, fused_activation_function="NONE")
    x = layers.conv(layers.depthwise(layers.conv(x, 80)), 64)
    return layers.case([layers.add("MEAN", [x, constant([1, 2], np.int32)], (1, 64), keep_dims=False)])


def test_tensors_lie_in_blocks_of_64_channels_where_all_their_kernels_can_take_those(cpu):
    case = mixed_network()
    kernels = [op for op in lowered_kernels(case.model, CPU) if op.inputs]
    assert [(Plan.of(op).generator, len(op.output.shape), op.output.shape[-1]) for op in kernels[:-1]] == [
        ("amx", 5, 64),
        ("general", 4, 72),
        ("amx", 5, 64),
        ("amx", 5, 64),
        ("amx", 5, 16),
        ("depthwise", 4, 80),
        ("amx", 5, 64),
    ]
    assert len(np.unique(run_everywhere(case.model, case.calls[0], cpus=[cpu])[0])) > 10


def test_a_small_arena_comes_before_amx():
    assert "amx" not in [Plan.of(op).generator for op in lowered_kernels(wide_layer().model, CPU, Goal(1, "memory"))]


@pytest.mark.parametrize(
    ("shape", "channels", "chosen"),
    [((1, 1, 2, 512), 512, "contraction"), ((1, 1, 8, 512), 512, "amx"), ((1, 8, 8, 512), 48, "contraction")],
)
def test_few_pixels_or_channels_stay_on_vectors(monkeypatch, shape, channels, chosen):
    monkeypatch.undo()
    layers = Layers()
    assert generators(layers.case([layers.conv(layers.input(shape), channels)]).model, CPU) == [chosen]


@pytest.mark.parametrize("sizes", [(32, 64, 64, False), (33, 131, 83, True)])
def test_a_product_of_two_variables(machine, sizes):
    text, rng = matrix_product("i8", *sizes), np.random.default_rng(0)
    model = qfuse.interpret(text.encode())
    inputs = [rng.integers(-128, 128, spec.shape).astype(spec.dtype) for spec in model.inputs]
    assert generators(text, CPU) == ["amx"]
    assert_same(run_compiled(load(text), inputs, machine), [model(*inputs)], "")


def free_product(weights, depth, columns):
    """`weights` is a constant's text, or None for an argument."""
    lhs, rhs, out = (f"tensor<{each}>" for each in (f"?x{depth}xi8", f"{depth}x{columns}xi8", f"?x{columns}xi32"))
    return f"""func.func @main(%x: {lhs}, {"" if weights else f"%w: {rhs},"} %start: {out}) -> {out} {{
      {f"%w = arith.constant dense<{weights}> : {rhs}" if weights else ""}
      %y = linalg.generic {{indexing_maps = [affine_map<(m, c, k) -> (m, k)>, affine_map<(m, c, k) -> (k, c)>,
             affine_map<(m, c, k) -> (m, c)>], iterator_types = ["parallel", "parallel", "reduction"]}}
           ins(%x, %w : {lhs}, {rhs}) outs(%start : {out}) {{
      {BYTE_PRODUCTS}
      }} -> {out}
      return %y : {out}
    }}"""


def noise(*shape, dtype=np.int8):
    return np.random.default_rng(shape).integers(-128, 128, shape).astype(dtype)


@traps
@pytest.mark.parametrize("threads", [1, 3])
def test_one_program_takes_any_number_of_rows(threads):
    calls = [[noise(rows, 256), noise(rows, 80, dtype=np.int32)] for rows in (1, 0, 15, 16, 17, 33, 70)]
    with trapping_cpu() as cpu:
        run_free(free_product(noise(256, 80).tolist(), 256, 80), calls, [CPU], goal=Goal(threads), stages=False)
    assert cpu.counts["tdpbusd"] and not cpu.unaligned


@traps
def test_one_program_takes_any_sizes_of_two_variables():
    sizes = [(1, 1, 1), (17, 63, 15), (5, 64, 64), (33, 65, 87), (16, 130, 3), (3, 0, 20)]
    calls = [[noise(m, k), noise(k, n), noise(m, n, dtype=np.int32)] for m, k, n in sizes]
    with trapping_cpu() as cpu:
        run_free(free_product(None, "?", "?"), calls, [CPU])
    assert cpu.counts["tdpbusd"]


@pytest.mark.parametrize(("side", "channels"), [(13, 64), (7, 272)])
def test_threads_share_the_pixels_or_the_channels(cpu, side, channels):
    weights = np.random.default_rng(0).integers(-128, 128, (channels, 1, 1, 64))
    case, goal = convolution_by(weights, (1, side, side, 64), 0), Goal(3)
    (kernel,) = (op for op in lowered_kernels(case.model, CPU, goal) if op.inputs)
    assert kernel.parent_op.name == "kernel.share" and Plan.of(kernel).shares_channels == (channels > 64)
    compiled = qfuse.compile(case.model, target_cpu=cpu, threads=3, cache=False)
    assert_same([compiled(*case.calls[0])], [qfuse.interpret(case.model)(*case.calls[0])], "")


@traps
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_it_is_the_default_and_takes_turns_with_another_library_and_survives_a_fork():
    case = wide_layer()
    expected, other = qfuse.interpret(case.model)(*case.calls[0]), struct.pack("<B15xH30xB15x", 1, 8, 2)
    with trapping_cpu() as cpu:
        model, thread = qfuse.compile(case.model, cache=False), cpu.threads[threading.get_ident()]
        for configuration in (bytes(64), other, bytes(64)):
            thread.configure(configuration)
            assert np.array_equal(model(*case.calls[0]), expected) and thread.configuration == configuration
        assert in_child(lambda: np.array_equal(model(*case.calls[0]), expected) and not cpu.faults)
    assert cpu.counts["tdpbusd"] == 3 * 3 * 4


@traps
@pytest.mark.parametrize("name", ["host", CPU])
def test_if_linux_refuses_the_code_uses_vnni(name):
    with trapping_cpu(grants=False) as cpu:
        machine = jit_machine(name)
        assert machine.target.name == "avx512vbmi" and machine.target.native
        assert_exact(wide_layer(), machine)
    assert not cpu.counts


def assert_object_gives(status, case, cpus, folder):
    (folder / "net.tflite").write_bytes(case.model)
    assert main(["compile", str(folder / "net.tflite"), f"--out={folder}", f"--target_cpu={cpus}"]) == 0
    engine, expected = jit_machine().load((folder / "net.o").read_bytes()), qfuse.interpret(case.model)(*case.calls[0])
    init, run = (ctypes.CFUNCTYPE(ctypes.c_int)(engine.get_function_address(f"net_{each}")) for each in ("init", "run"))
    arrays = allocate(2**16), case.calls[0][0], np.zeros_like(expected)
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in arrays]
    init(pointers[0])
    assert [run(*pointers), run(*pointers)] == [status] * 2
    assert np.array_equal(arrays[2], expected * (not status))


@traps
@pytest.mark.parametrize(
    ("cpus", "is_granted", "status"), [(CPU, True, 0), (CPU, False, 2), (f"{CPU},znver4", False, 0)]
)
def test_an_object_file_asks_linux_first(tmp_path, monkeypatch, cpus, is_granted, status):
    # CPUID is asked for what this CPU has. Linux refuses AMX here, but agrees to tell which states it supports.
    for feature in AMX.features - AVX512_VBMI.features:
        monkeypatch.setitem(features._CPUID_BITS, feature, features._CPUID_BITS["avx2"])
    if is_granted:
        supported = ctypes.c_uint64()
        monkeypatch.setattr(system, "AMX_REQUEST", (system.AMX_REQUEST[0], 0x1021, ctypes.addressof(supported)))
    assert system.request_amx() == is_granted
    with trapping_cpu() as cpu:
        cpu.is_permitted = is_granted
        assert_object_gives(status, wide_layer(), cpus, tmp_path)
    assert bool(cpu.counts) == is_granted


@traps
@pytest.mark.parametrize(("channels", "status"), [(48, 0), (64, 2)])
def test_an_object_file_needs_amx_only_if_a_layer_uses_it(tmp_path, channels, status):
    layers = Layers()
    assert_object_gives(status, layers.case([layers.conv(layers.input((1, 4, 8, 64)), channels)]), CPU, tmp_path)


SQUARE = [(16, 64)] * 8
MISUSES = {
    "nothing": (SQUARE, (0, 4, 6)),
    "no configuration": (None, (0, 4, 6)),
    "17 rows": ([*SQUARE[:7], (17, 64)], (0, 4, 6)),
    "68 bytes": ([*SQUARE[:7], (16, 68)], (0, 4, 6)),
    "a width without rows": ([*SQUARE[:7], (0, 64)], (0, 4, 6)),
    "a register without a shape": (SQUARE[:6], (0, 4, 6)),
    "one register twice": (SQUARE, (0, 4, 4)),
    "other rows": ([(15, 64), *SQUARE[1:]], (0, 4, 6)),
    "other columns": ([(16, 60), *SQUARE[1:]], (0, 4, 6)),
    "another depth": ([*SQUARE[:6], (15, 64)], (0, 4, 6)),
}


def misuse(name):
    code, (shapes, operands) = Function(), MISUSES[name]
    registers = matrix_registers(code, AMX.emulated(), AMX.emulated().matrix_dot)
    if shapes:
        registers.configure(shapes)
    registers.multiply(*operands)
    # A trap is to end the child without a word, and without a core file.
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    engine = jit_machine().load(jit_machine().object_code(code.text("misuse", linkage="external")))
    ctypes.CFUNCTYPE(None)(engine.get_function_address("misuse"))()
    return True


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("name", MISUSES)
def test_the_definitions_fault_where_the_hardware_does(name):
    assert in_child(lambda: misuse(name)) == (name == "nothing")


def test_the_peak_can_be_measured(monkeypatch, machine):
    monkeypatch.setattr(peak, "_ITERATIONS", 2)
    assert peak.peak_macs_per_second(machine, machine.target.matrix_dot) > 0
