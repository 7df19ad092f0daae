"""A program in, an object file out that holds its constants and exports `NAME_init` and `NAME_run`.

With free sizes it exports `NAME_shapes` too, and both that and `NAME_run` check the sizes first. The file may hold a
program for each of several CPUs, and then runs the first whose instructions this CPU has.
"""

import contextlib
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import llvmlite.binding as llvm
import numpy as np

from qfuse import ir
from qfuse.backends.cpu.aot import features
from qfuse.backends.cpu.aot.assembler import REPORT_FRAME, assemble
from qfuse.backends.cpu.aot.floats import without_libm
from qfuse.backends.cpu.aot.machines import BASELINES
from qfuse.backends.cpu.codegen.function import Function, Value, constant
from qfuse.backends.cpu.codegen.sizes import ConditionChecker, SizeEmitter
from qfuse.backends.cpu.runtime.machine import Machine
from qfuse.backends.cpu.targets import AVX512_VBMI
from qfuse.dialects.kernel.convention import ARENA_ALIGNMENT

UNSUPPORTED_CPU, BAD_SIZE = 2, 3
# Asking the CPU can take microseconds, so a run leaves this word, plus the number of the program that fits, at the end
# of the scratch. The next run need not ask.
_CPU_IS_FIT = 0x5AFEC0DE
# What LLVM's figure for a frame leaves out: the return address, and realignment.
_FRAME_MARGIN = 16
# What the deepest frame may use or call beyond itself: a red zone, memcpy, or a helper for arithmetic.
_LEAF_BYTES = 256
_LOADED_SECTION = re.compile(rb"\.(text|s?rodata|rdata|ARM\.exidx|eh_frame)|__(text|const|literal)")
_DEFINITION = re.compile(r"^(define .*?@([\w.]+)\(.*) \{$(?s:(.*?))^\}$", re.MULTILINE)


@dataclass(frozen=True)
class Code:
    """A program of one thread. `buffers` has the shapes of those that its `run` takes after the constants."""

    machine: Machine
    text: str
    constants: bytes
    buffers: Sequence[Sequence[int]]
    arena_bytes: int
    initial_arena: bytes
    unknowns: ir.Unknowns | None = None


@dataclass(frozen=True)
class Library:
    name: str
    machines: Sequence[Machine]
    object_code: bytes
    arena_bytes: int
    stack_bytes: int
    checks_cpu: bool

    @property
    def flash_bytes(self) -> int:
        """Code and constants, without the helpers that the linker adds."""
        file = llvm.ObjectFileRef.from_data(self.object_code)
        return sum(each.size() for each in file.sections() if _LOADED_SECTION.match(each.name() or b""))


def build_library(name: str, programs: Sequence[Code]) -> Library:
    """The programs are of one model and one triple, and the one that needs most of a CPU comes first."""
    programs = list(map(_without_needless_amx, programs))
    first, machine = programs[0], programs[0].machine
    baseline = BASELINES.get(llvm.get_triple_parts(machine.triple).Arch)
    questions = [features.question(each.machine) for each in programs]
    if not all(questions[:-1]):
        raise ir.Error(f"code for '{machine.triple}' cannot ask the CPU what it has, so name one CPU")
    arena_bytes = max(*(each.arena_bytes for each in programs), len(first.initial_arena) + 4 if questions[0] else 1)
    mark = arena_bytes - 4 if questions[0] else None
    # Programs whose weights are packed alike share them.
    constants = list(dict.fromkeys(each.constants for each in programs))
    if max(arena_bytes, sum(map(len, constants))) >= 2 ** ((pointer_bits := machine.target.address_bits) - 1):
        raise ir.Error(f"the model is too large for the {pointer_bits}-bit addresses of '{machine.triple}'")

    functions = [_model(each, number, bool(baseline)) for number, each in enumerate(programs)]
    functions += [_cpu_fits(question, number) for number, question in enumerate(questions) if question]
    choices = [(bool(ask), constants.index(each.constants)) for each, ask in zip(programs, questions, strict=True)]
    functions += [_init(name, first, mark), _run(name, programs, mark, choices)]
    functions += [_shapes(name, first)] if first.unknowns else []
    text = _with_attributes("\n".join(functions), REPORT_FRAME)
    data = (_data(f"constants{number}", each) for number, each in enumerate(constants))
    source = b"".join([*data, _data("initial", first.initial_arena), text.encode()])
    object_code, frames = assemble(source, replace(machine, cpu=baseline[0]) if baseline else machine)
    stack_bytes = _stack_bound(text, frames, _FRAME_MARGIN + machine.target.vector_bytes * bool(baseline))
    return Library(
        name, [each.machine for each in programs], object_code, arena_bytes, stack_bytes, bool(questions[-1])
    )


def _without_needless_amx(program: Code) -> Code:
    """A model of small layers runs on more CPUs, and asks Linux for nothing."""
    if not program.machine.target.matrix_dot or "@llvm.x86.ldtilecfg" in program.text:
        return program
    return replace(program, machine=replace(program.machine, target=AVX512_VBMI))


def _model(program: Code, number: int, has_baseline: bool) -> str:
    """Its functions, each with the program's number after its name."""
    text, machine = program.text.replace("define external ", "define internal "), program.machine
    own = {name for _, name, _ in _DEFINITION.findall(text)}
    text = re.sub(r"@([\w.]+)", lambda found: f"{found[0]}.{number}" if found[1] in own else found[0], text)
    if not has_baseline:
        return without_libm(text)
    # What runs before the CPU is known to fit must keep to the baseline, so only the model's functions get features.
    enabled = ",".join(filter(None, [*(f"+{each}" for each in sorted(machine.target.features)), machine.features]))
    return _with_attributes(text, f'"target-features"="{enabled}" "tune-cpu"="{machine.cpu}"')


def _with_attributes(text: str, attributes: str) -> str:
    return re.sub(r"^(define .*) \{$", rf"\1 {attributes} {{", text, flags=re.MULTILINE)


def _data(name: str, data: bytes) -> bytes:
    """As one string, which LLVM copies as it is. An array of numbers would cost it an object for each."""
    escapes = np.array([b"\\%02X" % byte for byte in range(256)])
    header = f'@{name} = private constant [{len(data)} x i8] c"'.encode()
    return b"".join([header, escapes[np.frombuffer(data, np.uint8)].tobytes(), b'", align %d\n' % ARENA_ALIGNMENT])


def _init(name: str, program: Code, mark: int | None) -> str:
    code = Function()
    arena, size = code.parameter("ptr"), constant(len(program.initial_arena), "i64")
    code.call("@llvm.memcpy.p0.p0.i64", "void", arena, Value("@initial", "ptr"), size, constant(0, "i1"))
    if mark is not None:
        code.store(constant(0, "i32"), code.offset(arena, mark))
    code.statement("ret void")
    return code.text(f"{name}_init", "void", "external")


def _run(name: str, programs: Sequence[Code], mark: int | None, choices: Sequence[tuple[bool, int]]) -> str:
    """`choices` says for each program whether the CPU must be asked, and which constants it has."""
    code, program = Function(), programs[0]
    arena, sizes = code.parameter("ptr"), _checked_sizes(code, program.unknowns).unknowns.values()
    buffers = [code.parameter("ptr") for _ in program.buffers]
    if sizes:
        buffers.append(code.alloca(f"[{len(sizes)} x i64]"))
        for position, size in enumerate(sizes):
            code.store(size, code.offset(buffers[-1], 8 * position))

    def run(number: int) -> None:
        status = code.call(f"@run.{number}", "i32", arena, Value(f"@constants{choices[number][1]}", "ptr"), *buffers)
        if mark is not None:
            code.store(constant(_CPU_IS_FIT + number, "i32"), code.offset(arena, mark))
        code.statement(f"ret {status}")

    if mark is not None:
        word = code.load(code.offset(arena, mark), "i32", reuse=False)
        for number, each in enumerate(programs):
            fits = code.binary("icmp eq", word, _CPU_IS_FIT + number)
            # The arena may come from another process, and the permission does not come with it.
            has_amx = each.machine.target.matrix_dot
            with code.when(fits), code.when(features.may_use_amx(code)) if has_amx else contextlib.nullcontext():
                run(number)
    for number, (must_ask, _) in enumerate(choices):
        with code.when(code.call(f"@cpu_fits.{number}", "i1")) if must_ask else contextlib.nullcontext():
            run(number)
    if choices[-1][0]:
        code.statement(f"ret i32 {UNSUPPORTED_CPU}")
    return code.text(f"{name}_run", "i32", "external")


def _checked_sizes(code: Function, unknowns: ir.Unknowns | None) -> SizeEmitter:
    """Takes a parameter for each unknown, and returns from the function if they break a condition."""
    values = {name: code.parameter("i64") for name in (unknowns.typical if unknowns else ())}
    if unknowns:
        with code.when(ConditionChecker(code, values).broken(unknowns.conditions)):
            code.statement(f"ret i32 {BAD_SIZE}")
    return SizeEmitter(code, values)


def _shapes(name: str, program: Code) -> str:
    code = Function()
    sizes = _checked_sizes(code, program.unknowns)
    for shape in program.buffers:
        pointer = code.parameter("ptr")
        with code.when(code.pure(f"icmp ne {pointer}, null", "i1")):
            for axis, size in enumerate(shape):
                code.store(sizes(size), code.offset(pointer, 8 * axis))
    code.statement("ret i32 0")
    return code.text(f"{name}_shapes", "i32", "external")


def _cpu_fits(question: features.Question, number: int) -> str:
    code = Function()
    question(code)
    code.statement("ret i1 true")
    return code.text(f"cpu_fits.{number}", "i1")


def _stack_bound(text: str, frames: Mapping[str, int], margin: int) -> int:
    """The deepest chain of calls. There is no recursion, and no frame has a dynamic size."""
    callees = {name: set(re.findall(r"@([\w.]+)\(", body)) for _, name, body in _DEFINITION.findall(text)}

    @functools.cache
    def depth(name: str) -> int:
        return frames.get(name, 0) + margin + max(map(depth, callees[name] & callees.keys()), default=_LEAF_BYTES)

    deepest = max(map(depth, callees))
    return deepest + -deepest % 16
