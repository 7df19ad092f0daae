"""Runs a model in every way there is, and checks that all of them agree."""

import ctypes
import mmap

import numpy as np

from qfuse import ir
from qfuse.api import pipeline
from qfuse.api.compiler import build
from qfuse.api.loading import ModelFile, entry_function, import_options
from qfuse.api.signature import Signature
from qfuse.backends.cpu.runtime.executable import Executable
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.backends.interpreter.evaluator import run_function
from qfuse.dialects.kernel import convention
from qfuse.dialects.kernel.parts import KernelParts, kernels_in
from qfuse.dialects.registry import DIALECTS
from qfuse.frontends.options import ImportOptions
from qfuse.ir.sizes import substitute

# One CPU for each target. Those that this machine lacks run on the portable definitions of their instructions.
CPUS = ("znver4", "alderlake", "haswell", "x86-64") if jit_machine().is_x86 else ("generic",)

SPEED = pipeline.Goal()

_LIBC = ctypes.CDLL(None)
_NO_ACCESS = 0


def load(source, inputs=None, entry=None, outputs=None, reference="litert", config=None, input_shapes=None):
    """The module of a path, of bytes or of MLIR text, specialized to the inputs' shapes."""
    file = ModelFile.read(source.encode() if isinstance(source, str) and "func.func" in source else source)
    module = file.load(import_options(entry, outputs, reference, config, input_shapes))
    shapes = inputs and tuple(np.shape(array) for array in inputs)
    if shapes and shapes != Signature.of(entry_function(module)).input_shapes:
        return file.load(import_options(entry, outputs, reference, config, shapes))
    return module


def load_free(source, **options):
    """The module, with its sizes left free."""
    file = ModelFile.read(source.encode() if isinstance(source, str) and "func.func" in source else source)
    return file.load(ImportOptions(free_sizes=True, **options))


def assert_same(actual, expected, what, tolerance=1e-5):
    """Integers must be equal. Floats may differ by `tolerance` times the largest magnitude in their tensor."""
    assert len(actual) == len(expected), what
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        message = f"output {index}, {what}"
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), message
        if wanted.dtype.kind == "f":
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * largest, err_msg=message)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=message)


def interpret_stage(module, signature, inputs):
    """The first call's outputs, in whichever calling convention the module has by now, then the updated inputs."""
    function, inputs = entry_function(module), [np.array(array) for array in inputs]
    state = [value.array.copy() for value in convention.state_of(function)]
    if function.function_type.results or (not signature.outputs and convention.initial_arena(function) is None):
        outputs = run_function(function, [*inputs, *state])[: len(signature.outputs)]
    else:
        outputs = _outputs(signature, sizes := _sizes(signature, inputs))
        if convention.initial_arena(function) is not None:
            size = substitute(function.body.block.arguments[-1].shape[0], sizes)
            state = [_dirty_arena(size, convention.initial_arena(function))]
        run_function(function, [*inputs, *outputs, *state])
    return [*map(np.asarray, outputs), *(inputs[position] for position in signature.written)]


def run_compiled(module, inputs, machine, goal=SPEED):
    """Like `interpret_stage`. The arena is full of garbage, and each buffer ends, or starts, at a page that faults."""
    signature = Signature.of(entry_function(module))
    return run_artifact(build(module, machine, goal), signature, inputs, machine)


def run_artifact(artifact, signature, inputs, machine):
    executable, sizes = Executable(artifact, machine, signature.unknowns), _sizes(signature, inputs)
    run = ctypes.CFUNCTYPE(ctypes.c_int32)(executable.run_address)
    results = []
    for at_end in (True, False):
        arena = _guarded(_dirty_arena(substitute(artifact.arena_bytes, sizes), artifact.initial_arena), at_end)
        buffers = [_guarded(np.asarray(array), at_end) for array in (*inputs, *_outputs(signature, sizes))]
        endless_watch = np.array([2**63 - 1, 0])
        arguments = (arena, executable.constants, *buffers, *[np.int64([*sizes.values()])] * bool(sizes), endless_watch)
        status = run(*(ctypes.c_void_p(array.ctypes.data) for array in arguments))
        assert status == 0, "an index was out of range"
        for position, array in enumerate(inputs):
            assert position in signature.written or buffers[position].tobytes() == np.asarray(array).tobytes()
        results.append([*buffers[len(inputs) :], *(buffers[position] for position in signature.written)])
    assert_same(results[1], results[0], "in other memory", tolerance=0)
    return results[0]


def run_everywhere(source, inputs, cpus=CPUS, tolerance=1e-5, goal=SPEED, **options):
    """The outputs, which the interpreter gives after each pass and compiled code gives for each of `cpus`."""
    original = load(source, inputs, **options)
    signature = Signature.of(entry_function(original))
    expected = interpret_stage(original, signature, inputs)

    def check(finished, module):
        assert_same(interpret_stage(module, signature, inputs), expected, f"after -{finished.FLAG}", tolerance)

    pipeline.lower(original.clone(), jit_machine(cpus[0]).target, goal, observe=check)
    for cpu in cpus:
        actual = run_compiled(original.clone(), inputs, jit_machine(cpu), goal)
        assert_same(actual, expected, f"compiled for {cpu}", tolerance)
    return expected


def lowered(source, cpu="host", goal=SPEED):
    """The kernels of the model's program for free sizes."""
    pipeline.lower(module := load_free(source), jit_machine(cpu).target, goal)
    return list(map(KernelParts, kernels_in(module)))


def run_free(source, calls, cpus=("host",), tolerance=1e-5, goal=SPEED, stages=True, **options):
    """One program takes all the calls, and gives what the interpreter does for each call's very shapes.

    So does the interpreter after each pass, on the first call. Gives the outputs of each call.
    """
    original = load_free(source, **options)
    signature = Signature.of(entry_function(original))
    assert signature.unknowns and not signature.fixed_because, signature.fixed_because
    fixed = [load(source, inputs, **options) for inputs in calls]
    fixed = [pipeline.spell_out(each) if pipeline.has_marks(each) else each for each in fixed]
    expected = [
        interpret_stage(each, Signature.of(entry_function(each)), x) for each, x in zip(fixed, calls, strict=True)
    ]

    def check(finished, module):
        if not pipeline.has_marks(module):
            assert_same(interpret_stage(module, signature, calls[0]), expected[0], f"after -{finished.FLAG}", tolerance)

    if stages:
        pipeline.lower(ir.parse(str(original), DIALECTS), jit_machine(cpus[0]).target, goal, observe=check)
    for cpu in cpus:
        artifact = build(original.clone(), machine := jit_machine(cpu), goal)
        for inputs, wanted in zip(calls, expected, strict=True):
            what = f"compiled for {cpu}, at {[x.shape for x in inputs]}"
            assert_same(run_artifact(artifact, signature, inputs, machine), wanted, what, tolerance)
    return expected


def _sizes(signature, inputs):
    shapes = tuple(map(np.shape, inputs))
    assert not signature.unknowns or signature.misfit(shapes) is None, signature.misfit(shapes)
    return signature.values_for(shapes)


def _outputs(signature, sizes):
    return [
        np.full([substitute(size, sizes) for size in shape], 77).astype(spec.dtype)
        for spec, shape in zip(signature.outputs, signature.output_shapes, strict=True)
    ]


def _dirty_arena(size, initial):
    arena = np.frombuffer(np.random.default_rng(size).bytes(size), np.int8).copy()
    arena[: len(initial)] = np.frombuffer(initial, np.int8)
    return arena


def _guarded(array, at_end):
    page = mmap.PAGESIZE
    room = array.nbytes + -array.nbytes % page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for guard in (0, page + room):
        assert _LIBC.mprotect(ctypes.c_void_p(memory.ctypes.data + guard), ctypes.c_size_t(page), _NO_ACCESS) == 0
    start = page + (room - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
