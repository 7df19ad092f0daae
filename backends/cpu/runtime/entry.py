"""Generates the CPython builtin through which a compiled model is called.

It takes contiguous arrays of the right types and shapes as they are, allocates the outputs, and runs the model
with the GIL released. Any other call goes to a Python function, which converts the arguments or explains the mistake.
"""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Function, Index, Value, constant
from qfuse.backends.cpu.runtime.machine import Machine
from qfuse.backends.cpu.runtime.memory import address, address_of_python_function

_NULL = Value("null", "ptr")
_POINTER = ctypes.sizeof(ctypes.c_void_p)
# The fields of a PyArrayObject, which are part of NumPy's ABI, follow the object header, which ends with the type.
_TYPE = object.__basicsize__ - _POINTER
_DATA, _RANK, _SHAPE, _, _, _DTYPE, _FLAGS = (object.__basicsize__ + _POINTER * field for field in range(7))
_CONTIGUOUS_AND_ALIGNED, _WRITEABLE = 0x101, 0x400
_NEW_ARRAY_IN_API_TABLE = 93
_METH_FASTCALL_WITH_KEYWORDS = 0x82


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
    """What the builtin calls. Addresses are those of `run`, its constants, and the head of the list of free arenas.

    A free arena is listed by the address of a word that links to the next one. It starts `arena_header` bytes on.
    """

    run: int
    constants: int
    free_arenas: int
    arena_header: int
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    # Whether the first axis may be longer than 1. The model then runs once for each index.
    batchwise: bool
    slow_path: Callable[..., Any]
    add_arena: Callable[[], None]
    fail: Callable[[], None]
    result_type: type[Any]


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def make_builtin(callee: Callee, machine: Machine, keep_alive: object) -> Callable[..., Any]:
    engine = machine.load(machine.object_code(_Entry(callee).text(), optimization=1))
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


class _Entry:
    def __init__(self, callee: Callee) -> None:
        self._callee, self._code = callee, Function()
        _, self._arguments, self._count, self._keywords = map(self._code.parameter, ("ptr", "ptr", "i64", "ptr"))
        self._owned: list[Value] = []

    def text(self) -> str:
        code, callee = self._code, self._callee
        arrays, batch = self._checked_inputs()
        outputs = [self._new_array(port, batch) for port in callee.outputs]
        status = self._run([*arrays, *outputs], batch)
        with code.when(code.binary("icmp ne", status, 0)):
            self._return(self._call(callee.fail))
        if len(outputs) == 1:
            code.statement(f"ret {outputs[0]}")
        else:
            self._return(self._call(callee.result_type, *outputs))
        code.label("slow")
        arguments = (address(id(callee.slow_path)), self._arguments, self._count, self._keywords)
        code.statement(f"ret {self._python('PyObject_Vectorcall', 'ptr', *arguments)}")
        return code.text("entry", "ptr", "external")

    def _python(self, name: str, result: str, *arguments: Value) -> Value:
        return self._code.call(address_of_python_function(name).name, result, *arguments)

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

    def _checked_inputs(self) -> tuple[list[Value], Value]:
        code, callee = self._code, self._callee
        self._expect(self._keywords, _NULL)
        self._expect(self._count, len(callee.inputs))
        arrays, batch = [], None
        for position, port in enumerate(callee.inputs):
            array = self._field(self._arguments, position * _POINTER, "ptr")
            self._expect(self._field(array, _TYPE, "ptr"), address(id(np.ndarray)))
            self._expect(self._field(array, _DTYPE, "ptr"), address(id(port.dtype)))
            self._expect(self._field(array, _RANK, "i32"), len(port.shape))
            flags = _CONTIGUOUS_AND_ALIGNED | _WRITEABLE * port.written
            self._expect(code.binary("and", self._field(array, _FLAGS, "i32"), flags), flags)
            for axis, size in enumerate(port.shape):
                actual = self._field(self._field(array, _SHAPE, "ptr"), 8 * axis, "i64")
                if callee.batchwise and axis == 0:
                    batch = batch or actual
                    self._expect(actual, batch)
                else:
                    self._expect(actual, size)
            arrays.append(array)
        return arrays, batch or constant(1, "i64")

    def _new_array(self, port: Port, batch: Value) -> Value:
        shape = [
            batch if self._callee.batchwise and axis == 0 else constant(size, "i64")
            for axis, size in enumerate(port.shape)
        ]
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

    def _take_arena(self) -> Value:
        """The GIL guards the list."""
        code, head = self._code, address(self._callee.free_arenas)

        def refill() -> Value:
            empty = code.binary("icmp eq", self._field(head, 0, "ptr"), _NULL)
            with code.when(empty):
                self._python("Py_DecRef", "void", self._return_on_error(self._call(self._callee.add_arena)))
            return empty

        code.repeat(refill)
        link = self._field(head, 0, "ptr")
        code.store(self._field(link, 0, "ptr"), head)
        return link

    def _run(self, arrays: Sequence[Value], batch: Value) -> Value:
        code, callee = self._code, self._callee
        link, head = self._take_arena(), address(callee.free_arenas)
        data = [self._field(array, _DATA, "ptr") for array in arrays]
        sizes = [int(np.prod(port.shape)) * port.dtype.itemsize for port in (*callee.inputs, *callee.outputs)]
        thread = self._python("PyEval_SaveThread", "ptr")

        def sample(index: Index, status: list[Value]) -> list[Value]:
            buffers = (code.offset(pointer, index * size) for pointer, size in zip(data, sizes, strict=True))
            result = code.call(
                address(callee.run).name,
                "i32",
                code.offset(link, callee.arena_header),
                address(callee.constants),
                *buffers,
            )
            return [code.binary("or", status[0], result)]

        (status,) = code.loop(code.index(batch), sample, [constant(0, "i32")])
        self._python("PyEval_RestoreThread", "void", thread)
        code.store(self._field(head, 0, "ptr"), link)
        code.store(link, head)
        return status
