"""Generates the CPython builtin through which a compiled model is called.

It takes contiguous arrays of the right types and shapes as they are, allocates the outputs, and runs the model
with the GIL released. Any other call goes to a Python function, which converts the arguments or explains the mistake.
A long call takes the GIL now and then to run Python's signal handlers, and ends if one raises, as Ctrl-C's does.
"""

import ctypes
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Function, Value, constant
from qfuse.backends.cpu.codegen.sizes import ConditionChecker, SizeEmitter
from qfuse.backends.cpu.host import rounding, watch
from qfuse.backends.cpu.runtime.machine import Machine
from qfuse.backends.cpu.runtime.memory import address, address_of_python_function

_NULL = Value("null", "ptr")
_POINTER = ctypes.sizeof(ctypes.c_void_p)
# The fields of a PyArrayObject, which are part of NumPy's ABI, follow the object header, which ends with the type.
# The header is longer on free-threaded CPython.
_TYPE = object.__basicsize__ - _POINTER
_DATA, _RANK, _SHAPE, _, _, _DTYPE, _FLAGS = (object.__basicsize__ + _POINTER * field for field in range(7))
_CONTIGUOUS_AND_ALIGNED, _WRITEABLE = 0x101, 0x400
_NEW_ARRAY_IN_API_TABLE = 93
_METH_FASTCALL_WITH_KEYWORDS = 0x82
_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
# What `poll` keeps after a watch's own fields: the thread's state, and when it last handled signals, or 0.
_THREAD, _LAST_CHECK, _WATCH_BYTES = 16, 24, 32
# Taking the GIL from a busy thread costs 5 ms, so it must be rare.
_NANOSECONDS_BETWEEN_CHECKS = 10**8


@dataclass(frozen=True)
class Port:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    # Whether the model writes to it.
    written: bool = False

    def __post_init__(self) -> None:
        if self.dtype.hasobject:
            raise ir.Error("an input or an output has a type that NumPy arrays cannot hold")


@dataclass(frozen=True)
class Callee:
    """What the builtin calls. `run`, `constants` and `free_arenas` are addresses.

    Arenas that no call is using are kept in a linked list. Each has a header of `arena_header` bytes:

        free_arenas: [first | lock]
                        |
                        v
                     [next | size | ...][the arena's bytes]

    `new_arena(old, size)` gives the address of a new header, which is not yet in the list. `old` is that of an arena
    that is too small and can go, or 0.
    """

    run: int
    constants: int
    free_arenas: int
    arena_header: int
    state: ir.Array
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    unknowns: ir.Unknowns | None
    arena_bytes: int
    # The address of a word that points to a Python function.
    slow_path: int
    new_arena: Callable[[int, int], int]
    fail: Callable[[], None]
    result_type: Callable[..., Any]


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def make_builtin(callee: Callee, machine: Machine, keep_alive: object) -> Callable[..., Any]:
    engine = machine.load(machine.object_code(_Entry(callee).text() + _poll(machine.is_x86), optimization=1))
    definition = _MethodDefinition(b"run", engine.get_function_address("entry"), _METH_FASTCALL_WITH_KEYWORDS, None)
    create = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
        ("PyCFunction_NewEx", ctypes.pythonapi)
    )
    builtin: Callable[..., Any] = create(ctypes.addressof(definition), (engine, definition, callee, keep_alive), None)
    return builtin


def _new_array_address() -> int:
    open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return int(open_capsule(np._core.multiarray._ARRAY_API, None)[_NEW_ARRAY_IN_API_TABLE])  # type: ignore[attr-defined]


def _python(code: Function, name: str, result: str, *arguments: Value) -> Value:
    return code.call(address_of_python_function(name).name, result, *arguments)


def _nanoseconds(code: Function) -> Value:
    """Python's monotonic clock, which needs no GIL."""
    if sys.version_info < (3, 13):
        return _python(code, "_PyTime_GetMonotonicClock", "i64")
    slot = code.alloca("i64")
    _python(code, "PyTime_MonotonicRaw", "i32", slot)
    return code.load(slot, "i64", reuse=False)


def _poll(x86: bool) -> str:
    code = Function()
    own = code.parameter("ptr")
    code.store(constant(watch.FULL_BUDGET, "i64"), code.offset(own, watch.BUDGET))
    now, last = _nanoseconds(code), code.load(code.offset(own, _LAST_CHECK), "i64", reuse=False)
    with code.when(code.binary("icmp eq", last, 0)):
        code.store(now, code.offset(own, _LAST_CHECK))
        code.statement("ret i32 0")
    with code.when(code.binary("icmp slt", code.binary("sub", now, last), _NANOSECONDS_BETWEEN_CHECKS)):
        code.statement("ret i32 0")
    # A handler is ordinary Python, which must not see a kernel's rounding mode.
    control = rounding.read_control(code) if x86 else None
    if control:
        rounding.write_control(code, rounding.TO_NEAREST)
    _python(code, "PyEval_RestoreThread", "void", code.load(code.offset(own, _THREAD), "ptr"))
    raised = _python(code, "PyErr_CheckSignals", "i32")
    _python(code, "PyEval_SaveThread", "ptr")
    if control:
        rounding.write_control(code, control)
    code.store(_nanoseconds(code), code.offset(own, _LAST_CHECK))
    code.statement(f"ret {raised}")
    return code.text("poll", "i32")


class _Entry:
    def __init__(self, callee: Callee) -> None:
        self._callee, self._code = callee, Function()
        _, self._arguments, self._count, self._keywords = map(self._code.parameter, ("ptr", "ptr", "i64", "ptr"))
        self._owned: list[Value] = []

    def text(self) -> str:
        code, callee = self._code, self._callee
        arrays, unknowns = self._checked_inputs()
        outputs = list(map(self._new_array, callee.outputs))
        status = self._run([*arrays, *outputs], unknowns)
        with code.when(code.binary("icmp eq", status, watch.INTERRUPTED)):
            self._return(_NULL)
        with code.when(code.binary("icmp ne", status, 0)):
            self._return(self._call(callee.fail))
        if len(outputs) == 1:
            code.statement(f"ret {outputs[0]}")
        else:
            self._return(self._call(callee.result_type, *outputs))
        code.label("slow")
        arguments = (self._field(address(callee.slow_path), 0, "ptr"), self._arguments, self._count, self._keywords)
        code.statement(f"ret {self._python('PyObject_Vectorcall', 'ptr', *arguments)}")
        return code.text("entry", "ptr", "external")

    def _python(self, name: str, result: str, *arguments: Value) -> Value:
        return _python(self._code, name, result, *arguments)

    def _on_stack(self, values: Sequence[Value]) -> Value:
        array = self._code.alloca(f"[{len(values)} x i64]")
        for index, value in enumerate(values):
            self._code.store(value, self._code.offset(array, 8 * index))
        return array

    def _call(self, function: object, *arguments: Value) -> Value:
        return self._python(
            "PyObject_Vectorcall",
            "ptr",
            address(id(function)),
            self._on_stack(arguments),
            constant(len(arguments), "i64"),
            _NULL,
        )

    def _return(self, result: Value) -> None:
        for array in self._owned:
            self._python("Py_DecRef", "void", array)
        self._code.statement(f"ret {result}")

    def _return_on_error(self, result: Value) -> Value:
        with self._code.when(self._code.binary("icmp eq", result, _NULL)):
            self._return(_NULL)
        return result

    def _field(self, pointer: Value, offset: int, element: str) -> Value:
        return self._code.load(self._code.offset(pointer, offset), element, reuse=False)

    def _expect(self, actual: Value, wanted: Value | int) -> None:
        with self._code.when(self._code.binary("icmp ne", actual, wanted)):
            self._code.statement("br label %slow")

    def _checked_inputs(self) -> tuple[list[Value], list[Value]]:
        """The arrays, and the value of each unknown."""
        code, callee = self._code, self._callee
        self._expect(self._keywords, _NULL)
        self._expect(self._count, len(callee.inputs))
        arrays, sizes = [], []
        for position, port in enumerate(callee.inputs):
            array = self._field(self._arguments, position * _POINTER, "ptr")
            self._expect(self._field(array, _TYPE, "ptr"), address(id(np.ndarray)))
            self._expect(self._field(array, _DTYPE, "ptr"), address(id(port.dtype)))
            self._expect(self._field(array, _RANK, "i32"), len(port.shape))
            flags = _CONTIGUOUS_AND_ALIGNED | _WRITEABLE * port.written
            self._expect(code.binary("and", self._field(array, _FLAGS, "i32"), flags), flags)
            shape = self._field(array, _SHAPE, "ptr")
            sizes += [(size, self._field(shape, 8 * axis, "i64")) for axis, size in enumerate(port.shape)]
            arrays.append(array)
        unknowns: dict[str, Any] = callee.unknowns.values_from(sizes) if callee.unknowns else {}  # type: ignore[arg-type]
        code.compute_size, checker = SizeEmitter(code, unknowns), ConditionChecker(code, unknowns)
        if callee.unknowns:
            self._expect(checker.broken(callee.unknowns.conditions), 0)
        for size, actual in sizes:
            self._expect(actual, code.integer(size))
        return arrays, list(unknowns.values())

    def _new_array(self, port: Port) -> Value:
        shape = list(map(self._code.integer, port.shape))
        rank, type_number, zero = (constant(number, "i32") for number in (len(shape), port.dtype.num, 0))
        arguments = (
            address(id(np.ndarray)),
            rank,
            self._on_stack(shape),
            type_number,
            _NULL,
            _NULL,
            zero,
            zero,
            _NULL,
        )
        self._owned.append(
            self._return_on_error(self._code.call(address(_new_array_address()).name, "ptr", *arguments))
        )
        return self._owned[-1]

    @contextmanager
    def _free_arenas(self) -> Iterator[Value]:
        """The list's head, for this thread alone. Without a GIL that takes a lock.

        A fork never finds it held: that waits for each thread to run Python code or to detach, and none here does.
        """
        code, head = self._code, address(self._callee.free_arenas)
        lock = code.offset(head, _POINTER)
        if _FREE_THREADED:
            code.repeat(lambda: code.binary("icmp ne", code.effect(f"atomicrmw xchg {lock}, i64 1 acquire", "i64"), 0))
        yield head
        if _FREE_THREADED:
            code.statement(f"store atomic i64 0, {lock} release, align 8")

    def _take_arena(self) -> Value:
        code, taken = self._code, self._code.alloca("ptr")
        with self._free_arenas() as head:
            link = self._field(head, 0, "ptr")
            with code.when(code.binary("icmp ne", link, _NULL)):
                code.store(self._field(link, 0, "ptr"), head)
        code.store(link, taken)
        room, needed = self._on_stack([constant(-1, "i64")]), code.integer(self._callee.arena_bytes)
        with code.when(code.binary("icmp ne", link, _NULL)):
            code.store(self._field(link, _POINTER, "i64"), room)
        with code.when(code.binary("icmp slt", self._field(room, 0, "i64"), needed)):
            old = self._return_on_error(self._python("PyLong_FromVoidPtr", "ptr", link))
            self._owned.append(old)
            size = self._return_on_error(self._python("PyLong_FromLongLong", "ptr", needed))
            number = self._call(self._callee.new_arena, self._owned.pop(), size)
            for argument in (old, size):
                self._python("Py_DecRef", "void", argument)
            self._return_on_error(number)
            code.store(self._python("PyLong_AsVoidPtr", "ptr", number), taken)
            self._python("Py_DecRef", "void", number)
        return self._field(taken, 0, "ptr")

    def _copy_state(self, target: Value, source: Value) -> None:
        """It is copied with the GIL held, so that a fork sees all of a call's changes or none."""
        if size := self._callee.state.nbytes:
            self._code.call("@llvm.memcpy.p0.p0.i64", "void", target, source, constant(size, "i64"), constant(0, "i1"))

    def _run(self, arrays: Sequence[Value], unknowns: Sequence[Value]) -> Value:
        code, callee = self._code, self._callee
        link, state = self._take_arena(), address(callee.state.ctypes.data)
        arena, data = code.offset(link, callee.arena_header), [self._field(array, _DATA, "ptr") for array in arrays]
        data += [self._on_stack(unknowns)] if unknowns else []
        self._copy_state(arena, state)
        thread, own = self._python("PyEval_SaveThread", "ptr"), code.alloca(f"[{_WATCH_BYTES} x i8]")
        for offset, value in (
            (watch.BUDGET, constant(watch.FULL_BUDGET, "i64")),
            (watch.POLL, Value("@poll", "ptr")),
            (_THREAD, thread),
            (_LAST_CHECK, constant(0, "i64")),
        ):
            code.store(value, code.offset(own, offset))
        status = code.call(address(callee.run).name, "i32", arena, address(callee.constants), *data, own)
        self._python("PyEval_RestoreThread", "void", thread)
        with code.when(code.binary("icmp eq", status, 0)):
            self._copy_state(state, arena)
        with self._free_arenas() as head:
            code.store(self._field(head, 0, "ptr"), link)
            code.store(link, head)
        return status
