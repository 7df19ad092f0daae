"""The threads that run parallel loops, in generated code.

    fan_out(pool, task, context, count)     calls task(context, index, worker) for each index below count

Each thread has a range of indices, and takes from the others' when its own is empty. So the caller, which is
worker 0, finishes the loop even if no other thread comes: when they sleep, when cores are short, or after a fork.
A caller that finds the pool in use runs its loop alone.
"""

import ctypes
import functools
import threading

import numpy as np

from qfuse import system
from qfuse.backends.cpu.codegen.function import Function, Index, Value, constant
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.backends.cpu.runtime.memory import address_of, address_of_python_function, allocate

# Words that different threads write lie in different cache lines: the pool's, then two for each worker.
_LINE = 128
_BUSY, _TASK, _CONTEXT, _UNFINISHED = 0, _LINE, _LINE + 8, _LINE + 16
_WORKERS, _RANGE, _ASLEEP, _LOCK = 2 * _LINE, 0, _LINE, _LINE + 8
# A worker waits this many pauses, a few hundred microseconds, for the next loop before it sleeps.
_SPINS = 2**14
_SPINS_BEFORE_YIELDING = 2**8


class ThreadPool:
    def __init__(self, threads: int) -> None:
        machine, self._threads = jit_machine(), threads
        self._engine = machine.load(machine.object_code(_PoolCode(threads, machine.is_x86).text(), optimization=1))
        self._memory = allocate(_WORKERS + 2 * _LINE * threads)
        self.addresses = (self._engine.get_function_address("fan_out"), self._memory.ctypes.data)
        self._start()
        system.forks.repair_in_child(self, ThreadPool._start)

    def _start(self) -> None:
        self._memory[:] = 0
        serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(self._engine.get_function_address("serve"))
        new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
        for worker in range(1, self._threads):
            self._memory[_WORKERS + 2 * _LINE * worker + _LOCK :].view(np.uintp)[0] = new_lock()
            # The thread holds the pool, so that its code outlives the interpreter's shutdown.
            threading.Thread(
                target=lambda *arguments, _=self: serve(*arguments),
                args=(self.addresses[1], worker),
                name="qfuse",
                daemon=True,
            ).start()


@functools.cache
def thread_pool(threads: int) -> ThreadPool:
    """Models share a pool, so that one's idle threads do not spin while another's work."""
    return ThreadPool(threads)


class _PoolCode:
    def __init__(self, threads: int, x86: bool) -> None:
        self._threads, self._x86 = threads, x86

    def text(self) -> str:
        return "\n".join([self._drain(), self._serve(), self._fan_out()])

    def _pause(self, code: Function, spins: Value) -> Value:
        """Counts the pause in a stack slot, and gives the count. Now and then it lets another thread have the core."""
        count = code.binary("add", code.load(spins, "i64", reuse=False), 1)
        code.store(count, spins)
        if self._x86:
            code.call("@llvm.x86.sse2.pause", "void")
        with code.when(code.binary("icmp eq", code.binary("urem", count, _SPINS_BEFORE_YIELDING), 0)):
            code.call(address_of(system.yield_function()).name, "i32")
        return count

    def _drain(self) -> str:
        """Runs tasks until no thread's range has any left.

        A range is one 64-bit word, so that one `cmpxchg` claims a task: its end in the high half, and its next index in
        the low half.
        """
        code = Function()
        pool, worker = code.parameter("ptr"), code.parameter("i64")

        def empty_range(distance: Index, _: object) -> None:
            cell = _field(code, pool, (code.index(worker) + distance) % self._threads, _RANGE)

            def claim() -> Value:
                seen = _read(code, cell)
                index, available = _next_index(code, seen)
                with code.when(available):
                    exchange = code.effect(
                        f"cmpxchg {cell}, {seen}, {code.binary('add', seen, 1)} acquire acquire", "{ i64, i1 }"
                    )
                    with code.when(code.effect(f"extractvalue {exchange}, 1", "i1")):
                        task, context = (
                            code.load(code.offset(pool, field), "ptr", reuse=False) for field in (_TASK, _CONTEXT)
                        )
                        code.call(task.name, "void", context, index, worker)
                        code.effect(f"atomicrmw sub {code.offset(pool, _UNFINISHED)}, i64 1 release", "i64")
                return available

            code.repeat(claim)

        code.loop(self._threads, empty_range)
        code.statement("ret void")
        return code.text("drain")

    def _serve(self) -> str:
        code = Function()
        pool, worker, spins = code.parameter("ptr"), code.parameter("i64"), code.alloca("i64")
        cell, asleep, lock = (_field(code, pool, code.index(worker), field) for field in (_RANGE, _ASLEEP, _LOCK))
        zero = constant(0, "i64")

        def wait_on_lock() -> None:
            code.call(
                address_of_python_function("PyThread_acquire_lock").name,
                "i32",
                code.load(lock, "ptr", reuse=False),
                constant(1, "i32"),
            )
            code.store(zero, spins)

        def turn() -> Value:
            with code.when(_next_index(code, _read(code, cell))[1]):
                code.call("@drain", "void", pool, worker)
                code.store(zero, spins)
            with code.when(code.binary("icmp ugt", self._pause(code, spins), _SPINS)):
                code.statement(f"store atomic i64 1, {asleep} release, align 8")
                wait_on_lock()
            return constant(1, "i1")

        wait_on_lock()
        code.repeat(turn)
        code.statement("ret void")
        return code.text("serve", linkage="external")

    def _fan_out(self) -> str:
        code, zero = Function(), constant(0, "i64")
        pool, task, context, count = map(code.parameter, ("ptr", "ptr", "ptr", "i64"))
        busy, unfinished, spins = code.offset(pool, _BUSY), code.offset(pool, _UNFINISHED), code.alloca("i64")

        def alone(index: Index, _: object) -> None:
            code.call(task.name, "void", context, code.integer(index), zero)

        with code.when(code.binary("icmp ne", code.effect(f"atomicrmw xchg {busy}, i64 1 acquire", "i64"), 0)):
            code.loop(code.index(count), alone)
            code.statement("ret void")
        for value, field in ((task, _TASK), (context, _CONTEXT), (count, _UNFINISHED)):
            code.store(value, code.offset(pool, field))

        def publish(worker: Index, _: object) -> None:
            first, end = (code.integer(code.index(count) * each // self._threads) for each in (worker, worker + 1))
            word = code.binary("or", code.binary("shl", end, 32), first)
            code.statement(f"store atomic {word}, {_field(code, pool, worker, _RANGE)} release, align 8")
            asleep = _field(code, pool, worker, _ASLEEP)
            with code.when(code.binary("icmp ne", _read(code, asleep), 0)):
                code.statement(f"store atomic i64 0, {asleep} monotonic, align 8")
                code.call(
                    address_of_python_function("PyThread_release_lock").name,
                    "void",
                    code.load(_field(code, pool, worker, _LOCK), "ptr"),
                )

        def wait() -> Value:
            pending = code.binary("icmp ne", _read(code, unfinished), 0)
            with code.when(pending):
                self._pause(code, spins)
            return pending

        code.loop(self._threads, publish)
        code.call("@drain", "void", pool, zero)
        code.store(zero, spins)
        code.repeat(wait)
        code.statement(f"store atomic i64 0, {busy} release, align 8")
        code.statement("ret void")
        return code.text("fan_out", linkage="external")


def _field(code: Function, pool: Value, worker: Index, field: int) -> Value:
    return code.offset(pool, worker * (2 * _LINE) + _WORKERS + field)


def _read(code: Function, pointer: Value) -> Value:
    return code.effect(f"load atomic i64, {pointer} acquire, align 8", "i64")


def _next_index(code: Function, word: Value) -> tuple[Value, Value]:
    """A range's next index, and whether it has one."""
    index = code.binary("and", word, 2**32 - 1)
    return index, code.binary("icmp ult", index, code.binary("lshr", word, 32))
