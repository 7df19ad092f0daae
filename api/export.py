"""Compiles a model to an object file, and describes it for a header."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from qfuse import ir
from qfuse.api import pipeline
from qfuse.api.compiler import generate
from qfuse.api.loading import ModelFile, entry_function
from qfuse.api.signature import Signature, TensorSpec
from qfuse.backends.cpu.aot.cpp_class import IDENTIFIER
from qfuse.backends.cpu.aot.header import Buffer, Interface
from qfuse.backends.cpu.aot.library import Code, Library, build_library
from qfuse.backends.cpu.runtime.machine import Machine
from qfuse.frontends.options import ImportOptions
from qfuse.ir.limits import ARENA_BYTES
from qfuse.ir.sizes import limits


class Export(NamedTuple):
    library: Library
    interface: Interface
    # The inputs with free sizes that the caller gave no shapes for, and the shapes that they got.
    fixed: list[tuple[TensorSpec, tuple[int, ...]]]


def export(
    file: ModelFile,
    options: ImportOptions,
    name: str,
    machines: Sequence[Machine],
    optimize: Literal["speed", "memory"] = "speed",
) -> Export:
    """`name` starts the exported symbols. Of several machines, the code runs as the first that the CPU can be."""
    if not IDENTIFIER.fullmatch(name):
        raise ir.Error(f"expected a name that is a C identifier, but got {name!r}")
    goal, module = pipeline.Goal(optimize=optimize), file.load(options)
    signature = Signature.of(entry_function(module))
    if options.input_shapes and signature.input_shapes != options.input_shapes:
        raise ir.Error("the model cannot take inputs of those shapes", ir.Location(file.name))
    interface = _interface(module, signature, options)
    buffers = [buffer.sizes for buffer in interface.parameters.values()]
    codes = []
    for machine in machines:
        # The copies share the unknowns, which so gather the conditions of every machine's code.
        program, arena_bytes, initial = generate(module if machine is machines[-1] else module.clone(), machine, goal)
        most_bytes = min(limits(arena_bytes)[1], ARENA_BYTES)
        codes.append(Code(machine, program.text, program.constants, buffers, most_bytes, initial, signature.unknowns))
    shapes = zip(signature.inputs, signature.input_shapes, strict=True)
    fixed = [(spec, shape) for spec, shape in shapes if spec.any_rank or -1 in spec.shape]
    is_chosen = options.input_shapes or options.max_sizes
    return Export(build_library(name, codes), interface, [] if is_chosen else fixed)


def _interface(module: ir.Operation, signature: Signature, options: ImportOptions) -> Interface:
    def buffer(spec: TensorSpec, shape: tuple[int, ...], written: bool = True) -> Buffer:
        return Buffer(spec.name, shape, spec.dtype, spec.scale, spec.zero_point, written)

    written = [position in signature.written for position in range(len(signature.inputs))]
    return Interface(
        list(map(buffer, signature.inputs, signature.input_shapes, written)),
        list(map(buffer, signature.outputs, signature.output_shapes)),
        signature.stateful,
        options.reference if any(op.name.startswith("tfl.") for op in module.walk()) else None,
        signature.unknowns,
    )
