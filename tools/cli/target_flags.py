"""The flags that describe another machine, for the commands that make an object file or report on one."""

from absl import flags

from qfuse.backends.cpu.aot.machines import aot_machines
from qfuse.backends.cpu.runtime.machine import Machine

_FLAGS = {
    "target_triple": "The LLVM triple to compile for, such as aarch64-linux-gnu. With it, the default CPU is generic.",
    "target_features": "LLVM's names of features that the chip has or lacks, as in +fp64,-dsp.",
    "target_abi": "On 32-bit Arm soft, softfp or hard; on RISC-V a name such as ilp32f. By default the triple's.",
}


def define(values: flags.FlagValues) -> None:
    for name, help in _FLAGS.items():
        flags.DEFINE_string(name, None, help, flag_values=values)


def are_given(values: flags.FlagValues) -> bool:
    return any(values[name].value for name in _FLAGS)


def machines(values: flags.FlagValues) -> list[Machine]:
    cpu = values.target_cpu if values["target_cpu"].present else None
    return aot_machines(values.target_triple, cpu, values.target_features, values.target_abi)
