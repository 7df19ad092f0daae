"""Threads and `optimize="memory"` change no bit."""

import ctypes
import multiprocessing
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import qfuse
from qfuse.api.pipeline import Goal, lower
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.runtime import executable
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.convention import WORTH_THREADS
from qfuse.dialects.scf import ops_gen as scf
from tests.support.layers import Layers, lowered_kernels
from tests.support.onnx_builder import Graph
from tests.support.running import CPUS, load_free, lowered, run_compiled, run_everywhere, run_free
from tests.support.small_models import DIGITS
from tests.support.tflite_builder import constant


@pytest.fixture(scope="module")
def case():
    """Wide early layers, which suit bands, and then layers of many weights, which threads share."""
    layers = Layers(7)
    x = layers.residual_block(layers.conv(layers.input((1, 61, 47, 3)), 16, size=3), 6)
    x = layers.conv(layers.depthwise(layers.conv(x, 96), stride=2), 24, size=3, stride=4)
    return layers.case([layers.conv(layers.conv(x, 250), 256, size=3)])


@pytest.fixture(scope="module")
def expected(case):
    return qfuse.interpret(case.model)(*case.calls[0])


@pytest.mark.parametrize("goal", [Goal(3), Goal(1, "memory"), Goal(2, "memory")], ids=str)
def test_same_bits_within_the_arena(case, goal):
    assert len(np.unique(run_everywhere(case.model, case.calls[0], cpus=CPUS[::2], goal=goal)[0])) > 20


def test_threads_get_both_bands_and_shares(case):
    parents = {type(op.parent_op) for op in lowered_kernels(case.model, CPUS[0], Goal(2))}
    assert {scf.ForallOp, kernel.ShareOp} <= parents


def test_a_kernel_that_is_short_at_typical_sizes_is_shared_only_at_long_ones():
    text = """func.func @main(%x: tensor<?x?x256xf32>, %w: tensor<256x4096xf32>) -> (tensor<?x?x256xf32>, tensor<?x?x4096xf32>) {
      %y = stablehlo.add %x, %x : tensor<?x?x256xf32>
      %z = stablehlo.dot_general %x, %w, contracting_dims = [2] x [0] : (tensor<?x?x256xf32>, tensor<256x4096xf32>) -> tensor<?x?x4096xf32>
      return %y, %z : tensor<?x?x256xf32>, tensor<?x?x4096xf32>
    }"""  # noqa: E501
    lower(module := load_free(text), jit_machine().target, Goal(2))
    assert [WORTH_THREADS in op.attributes for op in module.walk() if isinstance(op, scf.ForallOp)] == [True, False]
    random = np.random.default_rng(0)
    weights = random.standard_normal((256, 4096), np.float32)
    calls = [[random.standard_normal((1, length, 256), np.float32), weights] for length in (3, 700)]
    run_free(text, calls, goal=Goal(2))


@pytest.mark.parametrize("threads", [2, 3])
@pytest.mark.parametrize("four_bits", [False, True])
def test_threads_divide_the_channels_of_few_rows_and_the_rows_of_many(threads, four_bits):
    g, random = Graph(), np.random.default_rng(0)
    x, weights = g.input(["b", "n", 512]), random.integers(0, 256, (400, 16, 16), np.uint8)
    sizes = dict(K=512, N=400, block_size=32, accuracy_level=4, domain="com.microsoft")
    wide = random.standard_normal((512, 400), np.float32)
    model = g.bytes(g.MatMulNBits(x, weights, random.random(6400, "f"), **sizes) if four_bits else g.MatMul(x, wide))
    plan = Plan.of(lowered(model, goal=Goal(threads))[-1].op)
    assert plan.shares_channels and plan.strip
    many = plan.shares_pixels_from
    lengths = (1, many - 1, many, many + 1, plan.strip * threads + 5)
    calls = [[random.standard_normal((1, length, 512), np.float32)] for length in lengths]
    run_free(model, calls, goal=Goal(threads), stages=False)


@pytest.mark.parametrize("rows, divided_axis", [(5, 1), (500, 0)])
def test_one_share_is_a_part_of_the_channels_or_the_first_rows(monkeypatch, rows, divided_axis):
    task_type = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, task_type, ctypes.c_void_p, ctypes.c_int64)
    def first_share_only(_pool, task, context, _count):
        task(context, 0, 0)

    pool = types.SimpleNamespace(addresses=(ctypes.cast(first_share_only, ctypes.c_void_p).value, 0))
    monkeypatch.setattr(executable, "thread_pool", lambda _: pool)
    g = Graph()
    module = load_free(g.bytes(g.MatMul(g.input([1, "n", 512]), np.random.default_rng(0).random((512, 512), "f"))))
    (result,) = run_compiled(module, [np.zeros((1, rows, 512), np.float32)], jit_machine(), Goal(2))
    is_written = (result[0] == 0).swapaxes(0, divided_axis)
    assert is_written[: len(is_written) // 3].all() and not is_written[-len(is_written) // 3 :].any()


def test_a_small_model_stays_on_one_thread():
    layers = Layers()
    model = layers.case([layers.conv(layers.input((1, 4, 4, 8)), 8)]).model
    assert all(op.parent_op.name == "func.func" for op in lowered_kernels(model, CPUS[0], Goal(4)))


def test_the_widest_tensor_never_exists_whole(case):
    assert qfuse.compile(case.model, optimize="memory").arena_bytes < 61 * 47 * 96 / 2


def test_more_threads_than_cores_and_several_callers(case, expected):
    model = qfuse.compile(case.model, threads=7)
    with ThreadPoolExecutor(4) as callers:
        for result in callers.map(lambda _: model(*case.calls[0]), range(200)):
            np.testing.assert_array_equal(result, expected)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_runs_the_model_on_threads_of_its_own(case, expected):
    model = qfuse.compile(case.model, threads=2)
    model(*case.calls[0])

    def child():
        assert all((model(*case.calls[0]) == expected).all() for _ in range(20))
        assert any(thread.name == "qfuse" for thread in threading.enumerate())

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_idle_threads_sleep(case):
    qfuse.compile(case.model, threads=2)(*case.calls[0])
    time.sleep(0.3)
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.1


@pytest.mark.parametrize(
    "keywords", [dict(threads=0), dict(threads=1.5), dict(optimize="size"), dict(target_cpu="z80")]
)
def test_a_bad_keyword_is_named(case, keywords):
    with pytest.raises(qfuse.Error, match=str(*keywords.values())):
        qfuse.compile(case.model, **keywords)


@pytest.mark.parametrize("goal", [Goal(3), Goal(1, "memory")])
def test_padding_may_be_taller_than_a_band(goal):
    layers = Layers(3)
    x = layers.conv(layers.conv(layers.input((1, 33, 24, 8)), 32, size=3), 32, stride=2)
    padded = layers.apply("PAD", [x, constant([[0, 0], [2, 20], [0, 0], [0, 0]], np.int32)], x)
    case = layers.case([layers.conv(padded, 8)])
    run_everywhere(case.model, case.calls[0], cpus=CPUS[-1:], goal=goal)


@pytest.mark.parametrize("keywords", [dict(threads=2), dict(optimize="memory")])
def test_bands_of_a_free_batch_may_hold_a_pad_and_a_residual(keywords):
    model = qfuse.compile(DIGITS, target_cpu="x86-64", **keywords)
    images = np.random.default_rng(0).integers(-128, 128, (9, 8, 8, 1), np.int8)
    np.testing.assert_array_equal(model(images), qfuse.interpret(DIGITS)(images))
