"""Machines of 32-bit Arm and of RISC-V, where chips with one CPU differ in their features and programs in their ABI."""

import re
from typing import NamedTuple

import llvmlite.binding as llvm

from qfuse import ir
from qfuse.backends.cpu.runtime.machine import Machine
from qfuse.backends.cpu.targets import COMPACT, DSP, HELIUM, RISCV, TARGET_OF_CPU, THUMB1, Target

# Whether each is on or off. A later one overrides those that an earlier one implies.
Features = dict[str, bool]


class _Profile(NamedTuple):
    """An architecture of Cortex-M: its CPUs, the others whose code it runs, and the target that suits all its chips."""

    cpus: str
    runs: str
    target: Target
    may_have_fpu: bool = False


_PROFILES = {
    "v6m": _Profile("cortex-m0 cortex-m0plus cortex-m1 sc000", "", THUMB1),
    "v7m": _Profile("cortex-m3 sc300", "v6m", COMPACT),
    "v7em": _Profile("cortex-m4 cortex-m7", "v6m v7m", DSP, True),
    "v8m.base": _Profile("cortex-m23", "v6m", THUMB1),
    "v8m.main": _Profile("cortex-m33 cortex-m35p star-mc1", "v6m v7m v7em v8m.base", COMPACT, True),
    "v8.1m.main": _Profile(
        "cortex-m52 cortex-m55 cortex-m85 star-mc3", "v6m v7m v7em v8m.base v8m.main", COMPACT, True
    ),
}
_ARCHITECTURE_OF_CPU = {cpu: name for name, profile in _PROFILES.items() for cpu in profile.cpus.split()}
# LLVM takes a Cortex-M to have these if any chip with it does.
_OPTIONAL = ("fp64", "mve.fp", "pacbti")
_RISCV = re.compile(r"(riscv(?:32|64))([ieg][mafdcbv]*(?:_z[a-z0-9]+)*)(?=-|$)")
_GENERAL_PURPOSE = "mafd"


def spelled(features: Features) -> str:
    return ",".join("-+"[enabled] + name for name, enabled in features.items())


def arm_machine(triple: str, cpu: str, named: Features, abi: str | None) -> Machine:
    """`abi` is as GCC's -mfloat-abi, and overrides the triple's."""
    if abi:
        if abi not in ("soft", "softfp", "hard") or "eabi" not in triple:
            raise ir.Error(f"expected the ABI soft, softfp or hard, and an eabi triple, but got '{abi}' and '{triple}'")
        triple = triple.removesuffix("hf") + "hf" * (abi == "hard")
    first, _, rest = triple.partition("-")
    stated = re.sub("^(arm|thumb)", "", first)
    own = stated if cpu == "generic" else _ARCHITECTURE_OF_CPU.get(cpu, "")
    profile = _PROFILES.get(own)
    if profile and stated not in ("", own, *profile.runs.split()):
        raise ir.Error(f"the CPU '{cpu}' cannot run code for '{triple}'; its architecture is thumb{own}")
    if not profile and stated in _PROFILES:
        choices = ", ".join(name for name in _ARCHITECTURE_OF_CPU if name.startswith("cortex"))
        raise ir.Error(f"there is no CPU '{cpu}' for '{triple}'; choose from {choices}")
    if profile and not profile.may_have_fpu and triple.endswith("hf"):
        raise ir.Error(f"thumb{own} has no FPU, which the ABI of '{triple}' needs")

    features = dict.fromkeys(_OPTIONAL if profile else (), False)
    wants_fpu = abi == "softfp" or any(named[name] for name in named if re.search("fp|mve|neon", name))
    if llvm.get_triple_parts(triple).Env == "eabi" and not wants_fpu:
        # Where the ABI has no floating-point registers, the chip may lack them, or have them switched off.
        features |= {"soft-float": True, "fpregs": False}
    elif profile and cpu == "generic" and profile.may_have_fpu and triple.endswith("hf"):
        features["vfp4d16sp"] = True
    features = {name: enabled for name, enabled in features.items() if name not in named} | named
    target = COMPACT
    if profile:
        target = _arm_target(profile.target if cpu == "generic" else TARGET_OF_CPU.get(cpu, profile.target), features)
    return Machine(f"thumb{own}-{rest}" if profile else triple, cpu * (cpu != "generic"), spelled(features), target)


def _arm_target(usual: Target, features: Features) -> Target:
    """Helium needs the DSP extension, and the FPU's registers."""
    if usual is THUMB1:
        return usual
    has_helium = features.get("mve.fp") or features.get("mve", usual is HELIUM)
    if not features.get("dsp", has_helium or usual is not COMPACT):
        return COMPACT
    return HELIUM if has_helium and features.get("fpregs", True) else DSP


def split_riscv(triple: str) -> tuple[str, Features]:
    """LLVM wants the extensions of `riscv32imc` as features."""
    if not (found := _RISCV.match(triple)):
        return triple, {}
    letters, *longer = found[2].split("_")
    names = [*letters.replace("g", _GENERAL_PURPOSE).removeprefix("i"), *longer]
    return found[1] + triple[found.end() :], dict.fromkeys(names, True)


def riscv_machine(triple: str, cpu: str, named: Features, abi: str | None) -> Machine:
    """Without an ABI, LLVM passes doubles in registers if there are such."""
    has_system = llvm.get_triple_parts(triple).OS != "unknown"
    usual = dict.fromkeys(_GENERAL_PURPOSE + "c", True) if has_system and cpu == "generic" else {}
    features = {name: True for name in usual if name not in named} | named
    target = COMPACT if features.get("e") else RISCV
    return Machine(triple, cpu * (cpu != "generic"), spelled(features), target, abi or "")
