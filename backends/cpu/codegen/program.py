"""A bufferized function in, the LLVM IR and the constants of a whole program out.

    i32 run(ptr arena, ptr constants, ptr input..., ptr output...)

gives 0, or `OUT_OF_BOUNDS` if an index or a size that arrived at run time was out of range.
"""

from typing import NamedTuple

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Function, Value, constant
from qfuse.backends.cpu.codegen.host import Host, Library
from qfuse.backends.cpu.codegen.rounding import read_control, write_control
from qfuse.backends.cpu.targets import Target


class Program(NamedTuple):
    text: str
    constants: bytes


def emit_program(function: ir.Operation, target: Target, x86: bool) -> Program:
    library = Library(target, x86)
    body = Host(library).emit_function(function)

    code = Function()
    arguments = [code.parameter("ptr") for _ in range(len(function.regions[0].block.arguments) + 1)]
    status = code.alloca("i32")
    code.store(constant(0, "i32"), status)
    saved = read_control(code) if library.changes_rounding else None
    code.call(body, "void", status, *arguments)
    if saved:
        write_control(code, saved)
    result: Value = code.load(status, "i32")
    code.statement(f"ret {result}")
    return Program("\n".join([*library.texts(), code.text("run", "i32", "external")]), library.constants.contents())
