"""A triple and a CPU's name in, the machine to generate an object file for out."""

import re

import llvmlite.binding as llvm

from qfuse import ir
from qfuse.backends.cpu.runtime.machine import Machine, jit_machine
from qfuse.backends.cpu.targets import COMPACT, NEON, PORTABLE, TARGET_OF_CPU

# The architectures that have targets of their own: the CPU that all of theirs can stand in for, and its target.
BASELINES = {"x86_64": ("x86-64", PORTABLE), "aarch64": ("generic", NEON)}


def aot_machine(triple: str | None = None, cpu: str | None = None) -> Machine:
    """With a triple, nothing depends on this machine unless the CPU is "host". Without one, that is the default."""
    host = normalized(llvm.get_process_triple())
    cpu = cpu or ("generic" if triple else "host")
    triple = normalized(triple) if triple else host
    parts = llvm.get_triple_parts(triple)
    if cpu == "host":
        if parts.Arch != llvm.get_triple_parts(host).Arch:
            raise ir.Error(f"this machine's CPU is not one of '{triple}'; name a CPU")
        return Machine(triple, llvm.get_host_cpu_name(), "", jit_machine().target)
    if parts.Arch not in BASELINES:
        # Where the ABI has no floating-point registers, the chip may lack them, or have them switched off.
        soft_float = parts.Arch in ("arm", "thumb") and parts.Env == "eabi"
        return Machine(triple, "" if cpu == "generic" else cpu, "+soft-float,-fpregs" * soft_float, COMPACT)
    baseline, target = BASELINES[parts.Arch]
    if cpu == "generic":
        return Machine(triple, baseline, "", target)
    known = {
        name: each
        for name, each in TARGET_OF_CPU.items()
        if (each.architecture or ("x86_64" if each is PORTABLE else None)) == parts.Arch
    }
    if cpu not in known:
        choices = ", ".join(sorted({*known, "generic"}))
        raise ir.Error(f"'{cpu}' is not a CPU that qfuse knows for '{triple}'; name its triple, or one of {choices}")
    return Machine(triple, cpu, "", known[cpu])


def normalized(triple: str) -> str:
    """LLVM reads the parts by their position, so it would miss the ABI of a triple that names no vendor."""
    if not re.fullmatch(r"[\w.]+(-[\w.]+)*", triple, re.ASCII) or llvm.get_triple_parts(triple).Arch == "unknown":
        raise ir.Error(f"expected an LLVM triple, such as aarch64-linux-gnu or thumbv7em-none-eabi, but got {triple!r}")
    parts, (architecture, *rest) = llvm.get_triple_parts(triple), triple.split("-")
    if parts.Vendor == "unknown" and len(rest) < 3 and rest[:1] != ["unknown"]:
        rest.insert(0, "unknown")
    if len(rest) == 2 and parts.OS == "unknown" and parts.Env != "unknown":
        rest.insert(1, "none")
    return "-".join(["x86_64" if architecture == "amd64" else architecture, *rest])
