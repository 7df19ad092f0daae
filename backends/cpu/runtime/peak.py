"""Measures how fast this CPU runs a dot product when nothing else is in the way."""

import ctypes
import timeit

from qfuse.backends.cpu.codegen.function import Function, Index, Value, element_name
from qfuse.backends.cpu.codegen.instructions import dot_product
from qfuse.backends.cpu.runtime.machine import Machine
from qfuse.backends.cpu.runtime.memory import allocate
from qfuse.backends.cpu.targets import Dot

_ACCUMULATORS, _ITERATIONS = 12, 20_000


def peak_macs_per_second(machine: Machine, dot: Dot) -> float:
    code, target = Function(), machine.target
    memory, count = code.parameter("ptr"), code.index(code.parameter("i64"))
    slots = [code.offset(memory, slot * target.vector_bytes) for slot in range(_ACCUMULATORS)]
    weights = code.load(memory, element_name(dot.weight), target.lanes * dot.group)

    def step(_: Index, sums: list[Value]) -> list[Value]:
        # Each sum is its own next operand, so that no product can be computed ahead.
        parts = (code.reinterpret(total, weights.element) for total in sums)
        operands = (code.shuffle([lane % part.lanes for lane in range(weights.lanes)], part) for part in parts)
        return [
            dot_product(code, dot, total, operand, weights, target.float_scale)
            for total, operand in zip(sums, operands, strict=True)
        ]

    initial = [code.load(slot, "float" if weights.element == "float" else "i32", target.lanes) for slot in slots]
    for total, slot in zip(code.loop(count, step, initial), slots, strict=True):
        code.store(total, slot)
    code.statement("ret void")
    engine, buffer = (
        machine.load(machine.object_code(code.text("peak", linkage="external"))),
        allocate(_ACCUMULATORS * target.vector_bytes),
    )
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(engine.get_function_address("peak"))
    seconds = min(timeit.repeat(lambda: run(buffer.ctypes.data, _ITERATIONS), number=1, repeat=20))
    return _ITERATIONS * _ACCUMULATORS * target.lanes * dot.group / seconds
