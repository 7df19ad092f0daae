"""Measures how fast this CPU runs a dot product when nothing else is in the way."""

import ctypes
import itertools
import timeit

from qfuse.backends.cpu.codegen.function import Function, Index, Value, element_name
from qfuse.backends.cpu.codegen.instructions import RunningSums
from qfuse.backends.cpu.codegen.matrices import keeping_configuration, matrix_registers
from qfuse.backends.cpu.runtime.machine import Machine
from qfuse.backends.cpu.runtime.memory import allocate
from qfuse.backends.cpu.targets import Dot, Target

_ACCUMULATORS, _ITERATIONS = 12, 20_000
_MOST_MACS = 2**27


def peak_macs_per_second(machine: Machine, dot: Dot) -> float:
    code, target = Function(), machine.target
    memory, count = code.parameter("ptr"), code.index(code.parameter("i64"))
    macs = (_on_matrices if dot.unit else _on_vectors)(code, target, dot, memory, count)
    code.statement("ret void")
    engine = machine.load(machine.object_code(code.text("peak", linkage="external")))
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(engine.get_function_address("peak"))
    buffer, iterations = allocate(_ACCUMULATORS * target.vector_bytes), min(_ITERATIONS, _MOST_MACS // macs)
    return iterations * macs / min(timeit.repeat(lambda: run(buffer.ctypes.data, iterations), number=1, repeat=20))


def _on_matrices(code: Function, target: Target, dot: Dot, memory: Value, count: Index) -> int:
    unit, registers = dot.unit, matrix_registers(code, target, dot)
    assert unit

    def step(*_: object) -> None:
        for sums in range(4):
            registers.multiply(sums, 4 + sums // 2, 6 + sums % 2)

    with keeping_configuration(code, target):
        registers.configure([(unit.rows, unit.depth)] * 8)
        code.loop(count, step)
    return 4 * unit.rows * unit.lanes * unit.depth


def _on_vectors(code: Function, target: Target, dot: Dot, memory: Value, count: Index) -> int:
    """Emits the loop, and gives the multiply-accumulates of one turn."""
    slots = [code.offset(memory, slot * target.vector_bytes) for slot in range(_ACCUMULATORS)]
    steps = [code.load(slot, element_name(dot.weight), target.lanes * dot.group) for slot in slots[: dot.burst or 1]]
    weights = steps[0]

    def turn(_: Index, sums: list[Value]) -> list[Value]:
        # Each sum is its own next operand, so that no product can be computed ahead.
        parts = (code.reinterpret(total, weights.element) for total in sums)
        operands = (code.shuffle([lane % part.lanes for lane in range(weights.lanes)], part) for part in parts)
        running = RunningSums(code, dot, sums, len(steps), target.float_scale)
        for (position, operand), (step, own) in itertools.product(enumerate(operands), enumerate(steps)):
            running.add(position, step, operand, own)
        return running.values

    initial = [code.load(slot, "float" if weights.element == "float" else "i32", target.lanes) for slot in slots]
    for total, slot in zip(code.loop(count, turn, initial), slots, strict=True):
        code.store(total, slot)
    return _ACCUMULATORS * len(steps) * target.lanes * dot.group
