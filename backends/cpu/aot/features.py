"""Generates the run-time check that the CPU has the instructions of the code's target."""

import functools
from collections.abc import Callable

import llvmlite.binding as llvm

from qfuse import ir, system
from qfuse.backends.cpu.codegen.function import Function, Value, constant
from qfuse.backends.cpu.runtime.machine import Machine

_EAX, _EBX, _ECX, _EDX = range(4)
# Where CPUID reports a feature: the leaf, the subleaf, the register and the bit.
_CPUID_BITS = {
    "fma": (1, 0, _ECX, 12),
    "osxsave": (1, 0, _ECX, 27),
    "avx": (1, 0, _ECX, 28),
    "f16c": (1, 0, _ECX, 29),
    "avx2": (7, 0, _EBX, 5),
    "avx512f": (7, 0, _EBX, 16),
    "avx512dq": (7, 0, _EBX, 17),
    "avx512bw": (7, 0, _EBX, 30),
    "avx512vl": (7, 0, _EBX, 31),
    "avx512vbmi": (7, 0, _ECX, 1),
    "avx512vnni": (7, 0, _ECX, 11),
    "amx-tile": (7, 0, _EDX, 24),
    "amx-int8": (7, 0, _EDX, 25),
    "avxvnni": (7, 1, _EAX, 4),
}
# The bits of XCR0 by which the operating system says that it saves the vector registers.
_AVX_STATE, _AVX512_STATE = 0x06, 0xE6
# ID_AA64ISAR0_EL1 by its encoding, and its field for the dot product. Linux answers this read for user code.
_ARM_FIELDS = {"dotprod": ("3:0:0:6:0", 0xF << 44), "i8mm": ("3:0:0:6:1", 0xF << 52)}

Question = Callable[[Function], None]


def question(machine: Machine) -> Question | None:
    """Emits code that returns false if a feature is missing. None if there is nothing to ask, or no way to."""
    features = machine.target.features
    if machine.is_x86 and features:
        if not llvm.get_process_triple().startswith("x86_64"):
            raise ir.Error(
                f"code for '{machine.cpu}' can be generated only on an x86-64 machine; 'generic' can anywhere"
            )
        return functools.partial(_ask_x86, features | {"osxsave", "avx"})
    if "dotprod" in features and llvm.get_triple_parts(machine.triple).OS in ("linux", "unknown"):
        return functools.partial(_ask_arm, features)
    return None


def _refuse_if(code: Function, condition: Value) -> None:
    with code.when(condition):
        code.statement("ret i1 false")


def _require_bits(code: Function, word: Value, mask: int) -> None:
    _refuse_if(code, code.binary("icmp ne", code.binary("and", word, mask), mask))


def _ask_x86(features: frozenset[str], code: Function) -> None:
    def cpuid(leaf: int, subleaf: int, register: int) -> Value:
        call = f'asm "cpuid", "={{ax}},={{bx}},={{cx}},={{dx}},{{ax}},{{cx}}"(i32 {leaf}, i32 {subleaf})'
        registers = code.pure(f"call {{i32, i32, i32, i32}} {call}", "{i32, i32, i32, i32}")
        return code.pure(f"extractvalue {registers}, {register}", "i32")

    places = sorted(_CPUID_BITS[feature] for feature in features)
    _refuse_if(code, code.binary("icmp ult", cpuid(0, 0, _EAX), places[-1][0]))
    for leaf, subleaf, register, bit in places:
        _require_bits(code, cpuid(leaf, subleaf, register), 1 << bit)
    state = code.call('asm sideeffect "xgetbv", "={ax},{cx},~{dx}"', "i32", constant(0, "i32"))
    _require_bits(code, state, _AVX512_STATE if "avx512f" in features else _AVX_STATE)
    if "amx-tile" in features:
        _refuse_if(code, code.binary("xor", may_use_amx(code), 1))


def may_use_amx(code: Function) -> Value:
    """Asks Linux, which also knows whether it saves the registers. The answer holds only for this process."""
    call = 'asm sideeffect "syscall", "={ax},{ax},{di},{si},~{cx},~{r11},~{memory},~{flags}"'
    return code.binary("icmp eq", code.call(call, "i64", *(constant(each, "i64") for each in system.AMX_REQUEST)), 0)


def _ask_arm(features: frozenset[str], code: Function) -> None:
    for register, field in (_ARM_FIELDS[feature] for feature in sorted(features & _ARM_FIELDS.keys())):
        word = code.call("@llvm.read_volatile_register.i64", "i64", Value(f'!{{!"{register}"}}', "metadata"))
        _refuse_if(code, code.binary("icmp eq", code.binary("and", word, field), 0))
