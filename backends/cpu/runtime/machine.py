"""The machine that code is generated for, and LLVM's way from text to an object file and on into this process."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass

import llvmlite.binding as llvm

from qfuse import ir, system
from qfuse.backends.cpu.codegen.halves import half_conversions
from qfuse.backends.cpu.targets import AMX, NEON, TARGET_OF_CPU, TARGETS, Target


@dataclass(frozen=True)
class Machine:
    """`cpu`, `features` and `abi` are in LLVM's terms."""

    triple: str
    cpu: str
    features: str
    target: Target
    abi: str = ""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def data_layout(self) -> str:
        """LLVM's description of the triple's byte order and sizes."""
        _initialize()
        try:
            return str(llvm.Target.from_triple(self.triple).create_target_machine(codemodel="default").target_data)
        except RuntimeError:
            raise ir.Error(f"this LLVM lacks the architecture '{self.triple.partition('-')[0]}'") from None

    def _llvm(self, optimization: int) -> llvm.TargetMachine:
        _initialize()
        # Without an operating system, no loader fills a table of addresses.
        relocation = "static" if llvm.get_triple_parts(self.triple).OS == "unknown" else "pic"
        # RISC-V's small model ends at 2 GiB, which is where the memory of most boards starts.
        model = "medium" if self.triple.startswith("riscv64") else "small"
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.cpu, self.features, optimization, relocation, model, abiname=self.abi
        )

    @contextlib.contextmanager
    def _module(self, text: str) -> Iterator[llvm.ModuleRef]:
        """A module must go before its context, and the garbage collector keeps no order."""
        # Apple's system library has these, with a calling convention of its own.
        if "half" in text and self.is_x86 and "-apple-" not in self.triple:
            text += "\n" + half_conversions()
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.triple = self.triple
            module.verify()
            yield module

    def object_code(self, text: str, optimization: int = 2) -> bytes:
        """The text is already vectorized, unrolled and free of repeats, so it goes straight to code generation."""
        with self._module(text) as module:
            return bytes(self._llvm(optimization).emit_object(module))

    def load(self, object_code: bytes) -> llvm.ExecutionEngine:
        """The code stays in memory for as long as the result is referenced."""
        # The engine owns this module, so it lives in the global context, which outlasts every engine.
        empty = llvm.parse_assembly(f'target triple = "{self.triple}"')
        engine = llvm.create_mcjit_compiler(empty, self._llvm(0))
        engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
        engine.finalize_object()
        return engine


@functools.cache
def _initialize() -> None:
    # Any thread may be in LLVM, if only because its garbage collector is freeing some code.
    system.forks.hold(llvm.ffi.lib._lock)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()


def jit_machine(cpu: str = "host") -> Machine:
    """Code for this process with the plans of a CPU. If this one lacks their instructions, definitions stand in."""
    triple, host, features = system.jit_triple(llvm.get_process_triple()), llvm.get_host_cpu_name(), _host_features()
    present = {name for name, enabled in features.items() if enabled}
    is_host = cpu == "host" or (cpu == host and cpu not in TARGET_OF_CPU)
    if (is_host or TARGET_OF_CPU.get(cpu) is AMX) and AMX.features <= present and not system.request_amx():
        is_host, present = True, present - {"amx-tile"}
    if is_host:
        target = next(target for target in TARGETS.values() if target.features <= present)
    elif cpu not in TARGET_OF_CPU:
        raise ir.Error(
            f"cannot run code for the CPU '{cpu}' here; choose from host, {', '.join(sorted(TARGET_OF_CPU))}"
        )
    elif not (target := TARGET_OF_CPU[cpu]).features <= present:
        target = target.emulated()
    elif triple.startswith("x86_64") and not target.embedded:
        return Machine(triple, cpu, ",".join(f"-{name}" for name in features if name not in present), target)
    return Machine(triple, host, ",".join("-+"[enabled] + name for name, enabled in sorted(features.items())), target)


def _host_features() -> dict[str, bool]:
    """On Arm, LLVM lists only some features, and on macOS none. The CPU's name tells the rest."""
    try:
        features = dict(llvm.get_host_cpu_features())
    except RuntimeError:
        features = {}
    if llvm.get_process_triple().startswith(("aarch64", "arm64")):
        known = TARGET_OF_CPU.get(llvm.get_host_cpu_name(), NEON)
        return dict.fromkeys(sorted(known.features | NEON.features), True) | features
    return features
