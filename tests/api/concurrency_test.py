"""Threads, forks and Ctrl-C. CI runs these on free-threaded CPython too."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import qfuse
from qfuse.api import compiler
from qfuse.backends.cpu.runtime import machine
from tests.support.layers import Layers
from tests.support.small_models import DIGITS, RUNNING_SUM

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
both = pytest.mark.parametrize("make", [qfuse.compile, qfuse.interpret])
# Only a test that fails waits this long.
PATIENCE = 60

DOUBLING = b"""!T = tensor<?x?xi32>
func.func @main(%x: !T) -> !T {
  %y = tosa.add %x, %x : (!T, !T) -> !T
  return %y : !T
}"""
# Gives its input and the number of calls so far.
COUNTING = b"""!T = tensor<?x?xi32>
func.func @main(%x: !T, %n: tensor<i32> {qfuse.state = dense<0> : tensor<i32>}) -> (!T, tensor<i32>, tensor<i32>) {
  %one = stablehlo.constant dense<1> : tensor<i32>
  %m = stablehlo.add %n, %one : tensor<i32>
  return %x, %m, %m : !T, tensor<i32>, tensor<i32>
}"""
# Counts up to its input, and adds the steps to its state. Floats stop counting at 2^24, so it may never end.
STEPPING = b"""!F = tensor<f32>
!S = tensor<64xi32>
func.func @main(%x: !F, %state: !S {qfuse.state = dense<0> : !S}) -> (!S, !S) {
  %zero = stablehlo.constant dense<0.0> : !F
  %one = stablehlo.constant dense<1.0> : !F
  %ones = stablehlo.constant dense<1> : !S
  %r:2 = stablehlo.while(%i = %zero, %sum = %state) : !F, !S cond {
    %c = stablehlo.compare LT, %i, %x : (!F, !F) -> tensor<i1>
    stablehlo.return %c : tensor<i1>
  } do {
    %j = stablehlo.add %i, %one : !F
    %more = stablehlo.add %sum, %ones : !S
    stablehlo.return %j, %more : !F, !S
  }
  return %r#1, %r#1 : !S, !S
}"""
FOREVER = np.array(1e9, np.float32)


def ones(*shape):
    return np.ones(shape, np.int32)


def in_child(work):
    if not (child := os.fork()):
        try:
            signal.alarm(PATIENCE)
            os._exit(0 if work() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


def run_script(text):
    """In a process of its own, which may leave threads behind."""
    script = f"from tests.api.concurrency_test import *\n{text}"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], env=environment, check=True, timeout=2 * PATIENCE)


@contextlib.contextmanager
def every_10_ms(handler):
    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def interrupt(model, *inputs):
    timer = threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            model(*inputs)
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)


@contextlib.contextmanager
def stalled_compile(monkeypatch):
    """Gives an event that says that a compile has begun, one that lets it go on, and a list that counts compiles."""
    begun, go_on, count, build = threading.Event(), threading.Event(), [], compiler.build

    def stalled(*arguments):
        count.append(begun.set())
        assert go_on.wait(PATIENCE)
        return build(*arguments)

    monkeypatch.setattr(compiler, "build", stalled)
    try:
        yield begun, go_on, count
    finally:
        go_on.set()


def test_threads_never_share_an_arena():
    """The model is tiny, so that much of the time goes to taking arenas and giving them back."""
    model = qfuse.compile(b"""!T = tensor<16x16xi32>
    func.func @main(%x: !T) -> !T {
      %y = stablehlo.dot %x, %x : (!T, !T) -> !T
      %z = stablehlo.dot %y, %x : (!T, !T) -> !T
      return %z : !T
    }""")
    assert model.arena_bytes

    def answers(number):
        # Threads on one core would seldom meet.
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[number % len(cores)]])
        x, call = number * ones(16, 16), model.__call__
        return {call(x).tobytes() for _ in range(300_000)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answers, range(4))) == [{(256 * n**3 * ones(16, 16)).tobytes()} for n in range(4)]


def test_calls_with_state_take_turns():
    model = qfuse.compile(RUNNING_SUM)
    with ThreadPoolExecutor(4) as pool:
        seen = [
            total for part in pool.map(lambda _: [model(ones(4))[0] for _ in range(2000)], range(4)) for total in part
        ]
    assert sorted(seen) == list(range(1, 8001))


@pytest.mark.parametrize("text", [DOUBLING, COUNTING], ids=["stateless", "stateful"])
def test_a_compile_holds_up_only_the_callers_that_need_it(text, monkeypatch):
    model = qfuse.compile(text, input_shapes=[(1, 1)], cache=False)
    model(ones(2, 3))
    with ThreadPoolExecutor(3) as pool, stalled_compile(monkeypatch) as (begun, go_on, compiles):
        waiting = [pool.submit(model, ones(5, 7)) for _ in range(2)]
        assert begun.wait(PATIENCE)
        pool.submit(lambda: (model(ones(1, 1)), model(ones(2, 3)), pickle.dumps(model))).result(PATIENCE)
        assert not any(call.done() for call in waiting)
        go_on.set()
        results = [call.result() for call in waiting]
    assert len(compiles) == 1
    if text is COUNTING:
        assert sorted(int(count) for _, count in results) == [4, 5]


def test_a_child_forked_during_a_compile_can_call_and_compile(monkeypatch):
    model = qfuse.compile(DOUBLING, input_shapes=[(1, 1)], cache=False)
    with ThreadPoolExecutor(1) as pool, stalled_compile(monkeypatch) as (begun, go_on, _):
        pool.submit(model, ones(5, 7))
        assert begun.wait(PATIENCE)
        threading.Timer(0.1, go_on.set).start()
        assert in_child(lambda: all(model(ones(*shape)).min() == 2 for shape in ((1, 1), (5, 7), (3, 9))))


def test_a_child_forked_while_qfuse_loads_can_compile():
    script = """if True:
        import os, signal, sys, threading, time, qfuse
        loading = threading.Thread(target=lambda: qfuse.compile(sys.argv[1], cache=False))
        loading.start()
        for module in "qfuse.ir", "qfuse.api.pipeline":
            while module not in sys.modules:
                time.sleep(0.001)
            if not (child := os.fork()):
                signal.alarm(60), qfuse.compile(sys.argv[1], cache=False), os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
    """
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-W", "ignore", "-c", script, DIGITS], env=environment, check=True, timeout=200)


def test_a_child_forked_while_a_thread_is_in_llvm_can_compile():
    model, inside = qfuse.compile(DOUBLING, cache=False), threading.Event()

    def stay_in_llvm():
        with machine.llvm.ffi.lib._lock:
            inside.set()
            threading.Event().wait(0.2)

    threading.Thread(target=stay_in_llvm).start()
    assert inside.wait(PATIENCE)
    assert in_child(lambda: model(ones(3, 9)).min() == 2)


def test_a_child_forked_during_a_call_has_the_state_from_before_it():
    run_script("""if True:
        model = qfuse.compile(STEPPING)
        model(np.float32(3))
        threading.Thread(target=model, args=[FOREVER], daemon=True).start()
        threading.Event().wait(0.2)
        os._exit(not in_child(lambda: model(np.float32(2)).tolist() == [5] * 64))
    """)


@pytest.fixture(scope="module")
def heavy():
    """A batchwise model whose call has parallel loops, and an input for it."""
    layers = Layers(4)
    x = layers.input((1, 32, 32, 32))
    x.signature = (-1, 32, 32, 32)
    case = layers.case([layers.conv(layers.conv(x, 256, size=5), 32, size=5)])
    return case.model, case.calls[0][0]


def test_a_child_forked_during_a_parallel_loop_has_a_pool(heavy):
    model, done = qfuse.compile(heavy[0], threads=2), threading.Event()
    expected = model(heavy[1])

    def keep_calling():
        while not done.is_set():
            model(heavy[1])

    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_calling)
        try:
            for _ in range(3):
                assert in_child(lambda: threading.active_count() > 1 and np.array_equal(model(heavy[1]), expected))
        finally:
            done.set()


@both
def test_ctrl_c_ends_an_endless_loop_and_keeps_the_state(make):
    model = make(STEPPING)
    model(np.float32(3))
    references = sys.getrefcount(FOREVER)
    interrupt(model, FOREVER)
    assert model(np.float32(2)).tolist() == [5] * 64
    assert make is qfuse.interpret or sys.getrefcount(FOREVER) <= references + 2


@pytest.mark.parametrize("threads", [1, 2])
def test_a_long_batch_runs_handlers_and_ends_if_one_raises(heavy, threads):
    model, seen = qfuse.compile(heavy[0], threads=threads), []
    expected, batch, tiny = model(heavy[1]), np.repeat(heavy[1], 4096, axis=0), 2.0**-60

    def handler(*_):
        # Signals that wait for a call's end come as one, so a second one comes only during a call.
        seen.append(1 - tiny)
        if len(seen) == 2:
            raise TimeoutError

    with pytest.raises(TimeoutError), every_10_ms(handler):
        model(batch)
    assert seen[:2] == [1, 1]
    np.testing.assert_array_equal(model(heavy[1]), expected)


@both
def test_a_call_that_fails_keeps_the_state(make):
    """A kernel that meets a bad index runs to its end, and so does the program, which then writes its state."""
    text = b"""!T = tensor<1x2x1xi32>
    func.func @main(%i: tensor<1x2xi32>, %sum: !T {qfuse.state = dense<1> : !T}) -> (!T, !T) {
      %next = tosa.add %sum, %sum : (!T, !T) -> !T
      %picked = tosa.gather %next, %i : (!T, tensor<1x2xi32>) -> !T
      return %picked, %next : !T, !T
    }"""
    model = make(text)
    assert model(ones(1, 2)).ravel().tolist() == [2, 2]
    with pytest.raises(qfuse.Error):
        model(2 * ones(1, 2))
    assert model(ones(1, 2)).ravel().tolist() == [4, 4]
