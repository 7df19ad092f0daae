"""The state of the function being written between kernels, and the library that it adds its callees to."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Function, Index, Value, constant
from qfuse.backends.cpu.codegen.gather import OUT_OF_BOUNDS
from qfuse.backends.cpu.codegen.memory import LARGE_CONSTANT, ConstantPool, Weight, bytes_of
from qfuse.backends.cpu.codegen.nest import Written
from qfuse.backends.cpu.codegen.scalars import ScalarEmitter
from qfuse.backends.cpu.codegen.sizes import SizeEmitter
from qfuse.backends.cpu.host import rounding, watch
from qfuse.backends.cpu.targets import Target
from qfuse.dialects import mixed
from qfuse.transforms.analysis.ranges import Ranges

Handlers = Mapping[type[ir.Operation], Callable[["Frame", Any], None]]


class Library:
    """The functions and constants of a program. Layers of equal shape come out as equal text, and share a function."""

    def __init__(self, target: Target, x86: bool, threads: int, handlers: Handlers, timed: bool) -> None:
        self.target, self.x86, self.threads, self.handlers, self.timed = target, x86, threads, handlers, timed
        self.constants = ConstantPool()
        # If large constants lie outside the pool, which then has room for their addresses: those, by their digests.
        self.weights: dict[str, Weight] | None = None
        self.written: Written = {}
        # The names of the unknowns, in the order of their array.
        self.unknowns: Sequence[str] = ()
        self.calls: list[tuple[ir.Operation, str]] = []
        self._names: dict[str, str] = {}

    def add(self, code: Function, kind: str) -> str:
        return "@" + self._names.setdefault(code.text("{}"), f"{kind}{len(self._names)}")

    def texts(self) -> list[str]:
        return [text.replace("{}", name, 1) for text, name in self._names.items()]


class Buffer(NamedTuple):
    pointer: Value
    sizes: Sequence[Index]


class Frame:
    """Emits the code between kernels: the model's own loops, branches, views and calls."""

    def __init__(self, library: Library, code: Function, status: Value, constants: Value, unknowns: Value) -> None:
        self.library, self.code, self.status, self.constants = library, code, status, constants
        self.unknowns, code.compute_size = unknowns, SizeEmitter.loading(code, unknowns, library.unknowns)
        self.values: dict[ir.Value, Value] = {}
        self.buffers: dict[ir.Value, Buffer] = {}
        # Inside a parallel loop: which thread this is. Inside a `kernel.share`: its index and count.
        self.worker: Value | None = None
        self.share: tuple[Value, int] | None = None
        # In the calling thread of a program that can be interrupted.
        self.watch: Value | None = None
        self._scalars = ScalarEmitter(code, library.target, Ranges())
        self._rounding: Value | None = None

    def emit(self, region: ir.Region, arguments: Sequence[Value] = ()) -> list[Value]:
        """Gives the terminator's operands. A region may be entered from anywhere, so the rounding mode is unknown."""
        if not region.blocks:
            return []
        block, self._rounding = region.block, None
        self.values.update(zip(block.arguments, arguments, strict=False))
        for op in block:
            if handler := self.library.handlers.get(type(op)):
                handler(self, op)
            elif any(isinstance(value.type, ir.ShapedType) for value in (*op.operands, *op.results)):
                raise op.error("cannot be compiled")
            elif op is not block.last:
                if len(op.results) != 1:
                    raise op.error("cannot be compiled")
                self.values[op.results[0]] = self._scalars.emit(op, [self.values[value] for value in op.operands], 0)
        self.forget_rounding()
        return [self.values[value] for value in block.terminator.operands]

    def index(self, size: mixed.Size) -> Index:
        return (
            self.code.index(self.code.resize(self.values[size], "i64"))
            if isinstance(size, ir.Value)
            else self.code.size(size)
        )

    def at_least_zero(self, index: Index) -> Index:
        if not index.terms:
            return Index.of(max(index.constant, 0))
        return self.code.index(self.code.overloaded("smax", self.code.integer(index), 0))

    def place(self, buffer: ir.Value, pointer: Value, sizes: Sequence[Index] | None = None) -> None:
        if sizes is None and not buffer.shaped.is_static:
            raise ir.Error(f"a '{buffer.type}' cannot be compiled: its sizes are not known")
        self.buffers[buffer] = Buffer(pointer, list(map(self.code.size, buffer.shape)) if sizes is None else sizes)

    def locate(self, array: ir.Array) -> Value:
        """The address of a constant."""
        code, library = self.code, self.library
        if library.weights is None or array.nbytes < LARGE_CONSTANT:
            return code.offset(self.constants, library.constants.add(array.tobytes()))
        data = bytes_of(array)
        digest = hashlib.sha256(data.data).digest()
        weight = library.weights.setdefault(digest.hex(), Weight(library.constants.add(digest), data))
        return code.load(code.offset(self.constants, weight.slot), "ptr")

    def require(self, *limited: tuple[Index, Index]) -> None:
        """Fails the run unless 0 <= index <= bound, for each such pair."""
        doubtful = (
            pair for pair in limited if pair[0].terms or pair[1].terms or not 0 <= pair[0].constant <= pair[1].constant
        )
        self.fail_if(*(self.code.binary("icmp ugt", *map(self.code.integer, pair)) for pair in doubtful))

    def fail_if(self, *conditions: Value) -> None:
        self.code.return_if(conditions, constant(OUT_OF_BOUNDS, "i32"), self.status)

    def spend(self, work: Index | int) -> None:
        """Takes work from the budget of `watch.py`. The run may be interrupted here."""
        if self.watch:
            watch.spend(self.code, self.watch, work, self.status)

    def round(self, control: Value) -> None:
        if self.library.x86 and control != self._rounding:
            rounding.write_control(self.code, control)
            self._rounding = control

    def forget_rounding(self) -> None:
        self._rounding = None
