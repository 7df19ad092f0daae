"""A triple, a CPU's name, features and an ABI in, the machine to generate an object file for out."""

import re
from dataclasses import replace

import llvmlite.binding as llvm

from qfuse import ir
from qfuse.backends.cpu import targets
from qfuse.backends.cpu.aot.chips import Features, arm_machine, riscv_machine, spelled, split_riscv
from qfuse.backends.cpu.runtime.machine import Machine, jit_machine
from qfuse.backends.cpu.targets import COMPACT, NEON, PORTABLE, TARGET_OF_CPU, TARGETS

# The architectures that have targets of their own: the CPU that all of theirs can stand in for, and its target.
BASELINES = {"x86_64": ("x86-64", PORTABLE), "aarch64": ("generic", NEON)}
# To name one of these features is to name all that its target needs.
_TARGET_OF_FEATURE = {
    "avx2": targets.AVX2,
    "avxvnni": targets.AVX_VNNI,
    "avx512vnni": targets.AVX512_VNNI,
    "amx-int8": targets.AMX,
    "dotprod": targets.NEON_DOT,
    "i8mm": targets.NEON_MATRIX,
}
# What the CPU "any" stands for, by architecture and system. Elsewhere it is "generic".
_X86_FAMILIES = "cascadelake,alderlake,haswell,generic"
_ARM_FAMILIES = {"linux": "cortex-a76,generic", "darwin": "apple-m1", "macosx": "apple-m1"}


def aot_machines(triple: str | None, cpus: str | None, features: str | None, abi: str | None) -> list[Machine]:
    """For each target among a list of CPUs, a machine. The best comes first."""
    if cpus == "any":
        parts = llvm.get_triple_parts(aot_machine(triple, "generic", features, abi).triple)
        x86 = "sapphirerapids," * (parts.OS == "linux") + _X86_FAMILIES
        families = {"x86_64": x86, "aarch64": _ARM_FAMILIES.get(parts.OS)}.get(parts.Arch)
        cpus = families if families and not features else "generic"
    machines = [aot_machine(triple, cpu, features, abi) for cpu in re.findall(r"[^,\s]+", cpus or "") or [""]]
    by_target = {machine.target.name: machine for machine in reversed(machines)}
    return [by_target[name] for name in TARGETS if name in by_target]


def aot_machine(
    triple: str | None = None, cpu: str | None = None, features: str | None = None, abi: str | None = None
) -> Machine:
    """With a triple, nothing depends on this machine unless the CPU is "host". Without one, that is the default."""
    host = normalized(llvm.get_process_triple())
    cpu = cpu or ("generic" if triple else "host")
    triple, named = split_riscv(triple) if triple else (host, {})
    triple, named = normalized(triple), named | _parse_features(features or "")
    architecture = llvm.get_triple_parts(triple).Arch
    if cpu == "host" and architecture != llvm.get_triple_parts(host).Arch:
        raise ir.Error(f"this machine's CPU is not one of '{triple}'; name a CPU")
    if cpu == "host" and architecture not in BASELINES:
        cpu = llvm.get_host_cpu_name()
    if architecture in ("arm", "thumb"):
        machine = arm_machine(triple, cpu, named, abi)
    elif architecture.startswith("riscv"):
        machine = riscv_machine(triple, cpu, named, abi)
    elif architecture not in BASELINES:
        machine = Machine(triple, "" if cpu == "generic" else cpu, spelled(named), COMPACT, abi or "")
    elif abi:
        raise ir.Error(f"'{triple}' has one ABI, so it takes no '{abi}'")
    else:
        machine = _with_features(_baseline_machine(triple, cpu, architecture), named)
    return replace(machine, target=replace(machine.target, address_bits=_address_bits(machine)))


def _parse_features(text: str) -> Features:
    words = [word.strip().lower() for word in text.split(",") if word.strip()]
    if not all(re.fullmatch(r"[+-][\w.-]+", word, re.ASCII) for word in words):
        raise ir.Error(f"expected features that each start with + or -, as in +fp64,-dsp, but got {text!r}")
    return {word[1:]: word[0] == "+" for word in words}


def _baseline_machine(triple: str, cpu: str, architecture: str) -> Machine:
    if cpu == "host":
        return Machine(triple, llvm.get_host_cpu_name(), "", jit_machine().target)
    baseline, target = BASELINES[architecture]
    if cpu == "generic":
        return Machine(triple, baseline, "", target)
    known = {
        name: each
        for name, each in TARGET_OF_CPU.items()
        if (each.architecture or ("x86_64" if each is PORTABLE else None)) == architecture
    }
    if cpu not in known:
        choices = ", ".join(sorted({*known, "generic"}))
        raise ir.Error(f"'{cpu}' is not a CPU that qfuse knows for '{triple}'; name its triple, or one of {choices}")
    return Machine(triple, cpu, "", known[cpu])


def _with_features(machine: Machine, named: Features) -> Machine:
    """The best target that the features allow. Those that no target needs go to LLVM."""
    parts, present = llvm.get_triple_parts(machine.triple), set(machine.target.features)
    for name in filter(named.__getitem__, named):
        present |= _TARGET_OF_FEATURE[name].features if name in _TARGET_OF_FEATURE else {name}
    present -= {"avx2" if name == "avx" else name for name, enabled in named.items() if not enabled}
    # Only Linux is known to save AMX's registers, and is asked first. LLVM needs 64-bit pointers for them.
    if parts.OS != "linux" or parts.Env.endswith("x32"):
        present.discard("amx-tile")
    own = [each for each in TARGETS.values() if each.architecture == parts.Arch]
    target = next((each for each in own if each.features <= present), PORTABLE if machine.is_x86 else COMPACT)
    rest = {name: enabled for name, enabled in named.items() if name not in target.features}
    return replace(machine, features=spelled(rest), target=target)


def _address_bits(machine: Machine) -> int:
    layout = machine.data_layout()
    bits = int(found[1]) if (found := re.search(r"-p:(\d+)", layout)) else 64
    if layout.startswith("E") or bits < 32:
        raise ir.Error(f"'{machine.triple}' is not a little-endian machine of 32 or 64 bits, which qfuse needs")
    return bits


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
