"""Intel's AMX: its instructions, and portable definitions of them that stop the process wherever the hardware would.

There are eight registers, each of up to 16 rows of 64 bytes. Their shapes come from a configuration, which belongs to
the thread. A product takes three registers:

    sums[m][n] += inputs[m][4k + i] * weights[k][4n + i]      32 bits, unsigned bytes and signed bytes
"""

import contextlib
from collections.abc import Iterator, Sequence

from qfuse.backends.cpu.codegen.function import Function, Index, Value, constant, constants
from qfuse.backends.cpu.codegen.instructions import dot_product
from qfuse.backends.cpu.targets import Dot, Target

_REGISTERS, _MOST_ROWS, ROW_BYTES = 8, 16, 64
# A configuration starts with its palette. From here on it has each register's bytes in a row, as 16 bits, and its
# rows, as 8. All else is zero.
_PALETTE, _WIDTHS, _HEIGHTS = 1, 16, 48


def matrix_registers(code: Function, target: Target, dot: Dot) -> "MatrixRegisters":
    return MatrixRegisters(code) if target.native else _Definitions(code, dot)


@contextlib.contextmanager
def keeping_configuration(code: Function, target: Target) -> Iterator[None]:
    """Some libraries configure a thread only once. If none has, this frees the registers, as `tilerelease` would."""
    if not target.native:
        yield
        return
    saved = code.alloca(f"[{ROW_BYTES} x i8]", ROW_BYTES)
    code.call("@llvm.x86.sttilecfg", "void", saved)
    yield
    code.call("@llvm.x86.ldtilecfg", "void", saved)


class MatrixRegisters:
    """Strides are the bytes from one row to the next."""

    def __init__(self, code: Function) -> None:
        self._code = code
        self._configuration = code.alloca(f"[{ROW_BYTES} x i8]", ROW_BYTES)

    def configure(self, shapes: Sequence[tuple[Index | int, int]]) -> None:
        """Takes each register's rows, and its bytes in a row. It clears them all."""
        code, place = self._code, self._configuration
        code.store(constants([_PALETTE] + [0] * (ROW_BYTES - 1), "i8"), place)
        for register, (rows, width) in enumerate(shapes):
            code.store(constant(width, "i16"), code.offset(place, _WIDTHS + 2 * register))
            code.store(code.resize(code.integer(rows), "i8"), code.offset(place, _HEIGHTS + register))
        self._load_configuration()

    def _load_configuration(self) -> None:
        self._call("ldtilecfg", self._configuration)

    def zero(self, register: int) -> None:
        self._call("tilezero", register)

    def load(self, register: int, pointer: Value, stride: Value, streaming: bool = False) -> None:
        """What is `streaming` will not be read again soon, and so displaces less from the first-level cache."""
        self._call("tileloaddt164" if streaming else "tileloadd64", register, pointer, stride)

    def store(self, register: int, pointer: Value, stride: Value) -> None:
        self._call("tilestored64", register, pointer, stride)

    def multiply(self, sums: int, inputs: int, weights: int) -> None:
        self._call("tdpbusd", sums, inputs, weights)

    def _call(self, name: str, *operands: Value | int) -> None:
        arguments = (each if isinstance(each, Value) else constant(each, "i8") for each in operands)
        self._code.call(f"@llvm.x86.{name}", "void", *arguments)


class _Definitions(MatrixRegisters):
    """The registers are on the stack. So each function starts without a configuration, as it may on the hardware."""

    def __init__(self, code: Function, dot: Dot) -> None:
        super().__init__(code)
        self._dot, self._memory = dot, code.alloca(f"[{_REGISTERS * _MOST_ROWS * ROW_BYTES} x i8]")
        code.store(constant(0, "i8", ROW_BYTES), self._configuration)

    def _fault_if(self, comparison: str, first: Value, second: Value | int) -> None:
        with self._code.when(self._code.binary(f"icmp {comparison}", first, second)):
            self._code.call("@llvm.trap", "void")

    def _stated(self, register: Index | int) -> list[Value]:
        code, fields = self._code, ((_HEIGHTS + register, "i8"), (_WIDTHS + register * 2, "i16"))
        loaded = (code.load(code.offset(self._configuration, at), element, reuse=False) for at, element in fields)
        return [code.resize(each, "i64", unsigned=True) for each in loaded]

    def _shape(self, register: int) -> list[Value]:
        """The rows and the width of a register that an instruction names."""
        self._fault_if("uge", constant(register, "i64"), _REGISTERS)
        rows, width = self._stated(register)
        self._fault_if("eq", rows, 0)
        self._fault_if("ne", self._code.binary("urem", width, 4), 0)
        return [rows, width]

    def _row(self, register: Index | int, row: Index | int) -> Value:
        return self._code.offset(self._memory, (register * _MOST_ROWS + row) * ROW_BYTES)

    def _clear(self, register: Index | int) -> None:
        zeros = constant(0, "i8", ROW_BYTES)
        self._code.loop(_MOST_ROWS, lambda row, _: self._code.store(zeros, self._row(register, row)))

    def _load_configuration(self) -> None:
        def check(register: Index, _: object) -> None:
            rows, width = self._stated(register)
            self._fault_if("ugt", rows, _MOST_ROWS)
            self._fault_if("ugt", width, ROW_BYTES)
            self._fault_if("ne", *(self._code.binary("icmp eq", each, 0) for each in (rows, width)))
            self._clear(register)

        # The fields of eight more registers are reserved.
        self._fault_if("ne", self._code.load(self._code.offset(self._configuration, 56), "i64", reuse=False), 0)
        self._code.loop(_REGISTERS, check)

    def zero(self, register: int) -> None:
        self._shape(register)
        self._clear(register)

    def _copy(self, register: int, pointer: Value, stride: Value, outward: bool) -> None:
        code, (rows, width) = self._code, self._shape(register)

        def copy(row: Index, _: object) -> None:
            ends = [self._row(register, row), code.offset(pointer, row * code.index(stride))]
            code.call("@llvm.memcpy.p0.p0.i64", "void", *ends[:: -1 if outward else 1], width, constant(0, "i1"))

        code.loop(code.index(rows), copy)

    def load(self, register: int, pointer: Value, stride: Value, streaming: bool = False) -> None:
        self._copy(register, pointer, stride, outward=False)

    def store(self, register: int, pointer: Value, stride: Value) -> None:
        self._copy(register, pointer, stride, outward=True)

    def multiply(self, sums: int, inputs: int, weights: int) -> None:
        code, lanes = self._code, ROW_BYTES // 4
        (rows, width), (input_rows, depth), (groups, weight_width) = map(self._shape, (sums, inputs, weights))
        self._fault_if("ne", constant(len({sums, inputs, weights}), "i64"), 3)
        for first, second in ((rows, input_rows), (width, weight_width), (depth, code.binary("mul", groups, 4))):
            self._fault_if("ne", first, second)

        def add_row(row: Index, _: object) -> None:
            def add_group(group: Index, total: list[Value]) -> list[Value]:
                four = code.load(code.offset(self._row(inputs, row), group * 4), "i32", reuse=False)
                own = code.load(self._row(weights, group), "i8", ROW_BYTES, reuse=False)
                spread = code.reinterpret(code.splat(four, lanes), "i8")
                return [dot_product(code, self._dot, total[0], spread, own, fused=False)]

            before = code.load(self._row(sums, row), "i32", lanes, reuse=False)
            code.store(code.loop(code.index(groups), add_group, [before])[0], self._row(sums, row))

        code.loop(code.index(rows), add_row)
