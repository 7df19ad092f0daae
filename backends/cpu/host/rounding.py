"""Sets how x86 rounds floats, by writing the MXCSR register with `ldmxcsr`.

LLVM moves arithmetic across such a change, so it is made only between calls.
"""

from qfuse.backends.cpu.codegen.function import Function, Value, constant

# MXCSR with every exception masked and denormals kept, whatever the caller had set.
TO_NEAREST = constant(0x1F80, "i32")
DOWN = constant(0x3F80, "i32")


def read_control(code: Function) -> Value:
    slot = code.alloca("i32")
    code.call("@llvm.x86.sse.stmxcsr", "void", slot)
    return code.load(slot, "i32", reuse=False)


def write_control(code: Function, control: Value) -> None:
    slot = code.alloca("i32")
    code.store(control, slot)
    code.call("@llvm.x86.sse.ldmxcsr", "void", slot)
