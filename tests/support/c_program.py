"""Links compiled models into a C program, and runs it here or under QEMU."""

import subprocess
from typing import NamedTuple

import numpy as np

from qfuse.tools.cli.main import main

STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Werror")


class Platform(NamedTuple):
    flags: tuple[str, ...]
    compiler: tuple[str, ...]
    runner: tuple[str, ...] = ()


def x86(cpu, emulated):
    return Platform(
        ("--target_triple=x86_64-linux-gnu", f"--target_cpu={cpu}"), ("cc",), ("qemu-x86_64", "-cpu", emulated)
    )


def aarch64(cpu, emulated=None):
    return Platform(
        ("--target_triple=aarch64-linux-gnu", f"--target_cpu={cpu}"),
        ("aarch64-linux-gnu-gcc", "-static"),
        ("qemu-aarch64", "-cpu", emulated or cpu),
    )


# For each CPU: its architecture, and QEMU's board. That of the M0+ has an M3, since QEMU's M0 has only 16 KB.
_BOARDS = {
    "cortex-m0plus": ("v6m", "mps2-an385"),
    "cortex-m4": ("v7em", "mps2-an386"),
    "cortex-m7": ("v7em", "mps2-an500"),
    "cortex-m55": ("v8.1m.main", "mps3-an547"),
}


def cortex_m(cpu, abi="hard"):
    architecture, board = _BOARDS[cpu]
    # The first memory of the M55's board is too small for a program, and holds only the heap and the stack.
    elsewhere = ",-Ttext-segment=0x60000000,--defsym=end=0x1000" * (board == "mps3-an547")
    return Platform(
        (f"--target_triple=thumb{architecture}-none-eabi{'hf' * (abi == 'hard')}", f"--target_cpu={cpu}"),
        ("arm-none-eabi-gcc", f"-mcpu={cpu}", f"-mfloat-abi={abi}", "--specs=rdimon.specs", "-DCORTEX_M",
         f"-Wl,--section-start=.vectors=0,--no-warn-execstack,--no-warn-rwx-segments,--fatal-warnings{elsewhere}"),
        ("qemu-system-arm", "-M", board, "-display", "none", "-monitor", "none", "-serial", "none",
         "-semihosting", "-kernel"),
    )  # fmt: skip


RV32IMC = Platform(
    ("--target_triple=riscv32imc-unknown-none-elf",),
    ("riscv64-unknown-elf-gcc", "-march=rv32imc", "-mabi=ilp32", "-ffreestanding", "-nostdlib", "-Wl,--no-relax"),
    ("qemu-riscv32", "-cpu", "sifive-e31"),
)  # fmt: skip
HOST = Platform((), ("cc",))

_PRELUDE = """
#if __STDC_HOSTED__
#include <stdio.h>
#include <string.h>
#else
/* Debian's RISC-V compiler comes without a C library, so these stand in, on Linux's system calls. */
typedef __SIZE_TYPE__ size_t;
typedef void FILE;
long system_call(long, ...);
__asm__("system_call: mv a7, a0; mv a0, a1; mv a1, a2; mv a2, a3; mv a3, a4; mv a4, a5; ecall; ret\\n"
        ".globl _start; _start: call main; li a7, 93; ecall");
#define fopen(name, mode) (FILE *)system_call(56, -100, name, *mode == 'r' ? 0 : 01101, 0600)
#define fread(to, size, count, file) (system_call(63, file, to, size) == size)
#define fwrite(from, size, count, file) system_call(64, file, from, size)
#define rewind(file) system_call(62, file, 0, 0, &(long long){0}, 0)
#define fclose(file) system_call(57, file)
void *memset(void *to, int byte, size_t count) {
  while (count--) ((volatile char *)to)[count] = byte;
  return to;
}
void *memcpy(void *to, const void *from, size_t count) {
  while (count--) ((volatile char *)to)[count] = ((const char *)from)[count];
  return to;
}
#endif

#ifdef CORTEX_M
void _start(void);
static void reset(void) {
#ifdef __ARM_FP
  *(volatile unsigned *)0xE000ED88 |= 0xFu << 20; /* Switches the FPU on. */
#endif
#ifndef __ARM_FEATURE_UNALIGNED
  *(volatile unsigned *)0xE000ED14 |= 8; /* Makes the board's M3 fault on unaligned access, as an M0 does. */
#endif
  _start();
}
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {(void (*)(void))0x20080000, reset};
#endif

/* Paints the stack below the caller, or gives how deep the paint has been disturbed. */
__attribute__((noinline)) static size_t stack_paint(int apply) {
  enum { DEPTH = 32768, OWN_FRAME = 128 };
  volatile unsigned char *top = __builtin_frame_address(0);
  size_t used = 0;
  for (size_t depth = OWN_FRAME; depth < DEPTH; depth++) {
    if (apply) *(top - depth) = 0xA5;
    if (*(top - depth) != 0xA5) used = depth;
  }
  return used;
}
"""


def _driver(name, model, calls):
    """Runs the calls, resets, and runs them again."""
    prefix = name.upper()
    inputs = [f"INPUT{index}" for index in range(len(model.inputs))]
    outputs = [f"OUTPUT{index}" for index in range(len(model.outputs))]
    declarations = "".join(f"static _Alignas(8) char {each}[{prefix}_{each}_BYTES];\n" for each in inputs + outputs)
    reads = "".join(f"if (fread({each}, sizeof {each}, 1, in) != 1) return 101;\n" for each in inputs)
    writes = "".join(f"fwrite({each}, sizeof {each}, 1, out);\n" for each in outputs)
    return f"""
#include "{name}.h"
static int drive_{name}(void) {{
  static _Alignas({prefix}_ARENA_ALIGN) struct {{ char arena[{prefix}_ARENA_BYTES], beyond[64]; }} memory;
  {declarations}
  FILE *in = fopen("{name}.in", "rb"), *out = fopen("{name}.out", "wb");
  memset(&memory, 0x5B, sizeof memory);
  for (int call = 0; call < 2 * {calls}; call++) {{
    if (call % {calls} == 0) {name}_init(memory.arena), rewind(in);
    {reads}
    stack_paint(1);
    int status = {name}_run(memory.arena{"".join(f", (void *){each}" for each in inputs + outputs)});
    if (stack_paint(0) > {prefix}_STACK_BYTES) return 102;
    if (status) return status;
    {writes}
  }}
  for (int i = 0; i < 64; i++) if (memory.beyond[i] != 0x5B) return 103;
  return fclose(out);
}}
"""


class Case(NamedTuple):
    """`model` gives the right answers. `calls` holds the inputs of each call."""

    name: str
    path: object
    model: object
    calls: list


def build(folder, platform, cases):
    for case in cases:
        assert main(["compile", str(case.path), f"--out={folder}", f"--name={case.name}", *platform.flags]) == 0
        (folder / f"{case.name}.in").write_bytes(b"".join(array.tobytes() for call in case.calls for array in call))
    drivers = "".join(_driver(case.name, case.model, len(case.calls)) for case in cases)
    steps = "".join(f"if (!status) status = drive_{case.name}();\n" for case in cases)
    (folder / "main.c").write_text(f"{_PRELUDE}{drivers}int main(void) {{ int status = 0;\n{steps}return status; }}\n")
    objects = [f"{case.name}.o" for case in cases]
    subprocess.run(
        [*platform.compiler, "-O1", *STRICT, "main.c", *objects, "-lgcc", "-o", "main"], cwd=folder, check=True
    )


def run(folder, platform, *emulator_flags):
    command = [*platform.runner[:1], *emulator_flags, *platform.runner[1:], "./main"]
    return subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, timeout=300).returncode


def assert_same_bits(folder, platform, cases):
    build(folder, platform, cases)
    assert run(folder, platform) == 0
    assert_outputs(folder, cases)


def assert_outputs(folder, cases):
    for name, _, model, calls in cases:
        model.reset()
        results = [model(**{spec.name: x for spec, x in zip(model.inputs, call, strict=True)}) for call in calls]
        expected = [b"".join(map(np.ndarray.tobytes, each if isinstance(each, tuple) else [each])) for each in results]
        assert len(set(expected)) > 1, f"the outputs of {name} do not vary"
        assert (folder / f"{name}.out").read_bytes() == b"".join(expected) * 2, name
