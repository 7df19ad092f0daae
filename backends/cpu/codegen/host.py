"""Emits the code between kernels: views, index arithmetic, control flow, and the calls."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from qfuse import ir
from qfuse.backends.cpu.codegen import rounding
from qfuse.backends.cpu.codegen.body import OUT_OF_BOUNDS
from qfuse.backends.cpu.codegen.contraction import emit_contraction
from qfuse.backends.cpu.codegen.depthwise import emit_depthwise
from qfuse.backends.cpu.codegen.function import Function, Index, Value, constant, element_name
from qfuse.backends.cpu.codegen.general import emit_general
from qfuse.backends.cpu.codegen.halo import HaloFiller
from qfuse.backends.cpu.codegen.memory import ConstantPool, stored_name
from qfuse.backends.cpu.codegen.nest import Nest
from qfuse.backends.cpu.codegen.scalars import ScalarEmitter
from qfuse.backends.cpu.targets import Target
from qfuse.dialects import mixed
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.rounding import rounds_down, rounds_to_nearest
from qfuse.dialects.linalg.structure import loop_sources, shape_of
from qfuse.dialects.memref import ops_gen as memref
from qfuse.dialects.scf import ops_gen as scf
from qfuse.dialects.shaped import Slice, kept_dimensions
from qfuse.transforms.analysis.ranges import Ranges
from qfuse.transforms.bufferize.buffers import layout_of

_GENERATORS = {"contraction": emit_contraction, "depthwise": emit_depthwise, "general": emit_general}


class Library:
    """The functions and constants of a program. Layers of equal shape come out as equal text, and share a function."""

    def __init__(self, target: Target, x86: bool) -> None:
        self.target, self.x86 = target, x86
        self.constants = ConstantPool()
        self.changes_rounding = False
        self._names: dict[str, str] = {}

    def add(self, code: Function, kind: str) -> str:
        code.statement("ret void")
        return "@" + self._names.setdefault(code.text("{}"), f"{kind}{len(self._names)}")

    def texts(self) -> list[str]:
        return [text.replace("{}", name, 1) for text, name in self._names.items()]


class Buffer(NamedTuple):
    pointer: Value
    sizes: Sequence[Index]


class Host:
    """Emits one function, whose first parameters are the status word, the arena and the constants."""

    def __init__(self, library: Library) -> None:
        self._library, self._code = library, Function()
        self._status, self._arena, self._constants = (self._code.parameter("ptr") for _ in range(3))
        self._scalars = ScalarEmitter(self._code, library.target, Ranges())
        self._values: dict[ir.Value, Value] = {}
        self._buffers: dict[ir.Value, Buffer] = {}
        self._rounding: Value | None = None

    def emit_function(self, function: ir.Operation) -> str:
        block = function.regions[0].block
        for argument in block.arguments:
            if argument.type != ir.MemRefType(argument.shape, argument.shaped.element):
                raise function.error(f"needs contiguous buffers, but has a '{argument.type}'")
            self._place(argument, self._arena if argument is block.arguments[-1] else self._code.parameter("ptr"))
        if any(rounds_to_nearest(op) for op in function.walk() if not isinstance(op.parent_op, kernel.FusedOp)):
            self._round(rounding.TO_NEAREST)
        self._block(block)
        return self._library.add(self._code, "body")

    def _block(self, block: ir.Block, arguments: Sequence[Value] = ()) -> list[Value]:
        self._values.update(zip(block.arguments, arguments, strict=False))
        for op in block:
            if handler := self._HANDLERS.get(type(op)):
                handler(self, op)
            elif op is not block.last:
                if len(op.results) != 1 or any(
                    isinstance(value.type, ir.ShapedType) for value in (*op.operands, *op.results)
                ):
                    raise op.error("cannot be compiled")
                self._values[op.results[0]] = self._scalars.emit(op, [self._values[value] for value in op.operands], 0)
        if any(isinstance(value.type, ir.ShapedType) for value in block.terminator.operands):
            raise block.terminator.error("cannot be compiled with buffers as operands")
        return [self._values[value] for value in block.terminator.operands]

    def _index(self, size: mixed.Size) -> Index:
        return (
            self._code.index(self._code.resize(self._values[size], "i64"))
            if isinstance(size, ir.Value)
            else Index.of(size)
        )

    def _place(self, buffer: ir.Value, pointer: Value, sizes: Sequence[Index] | None = None) -> None:
        if sizes is None and not buffer.shaped.is_static:
            raise ir.Error(f"a '{buffer.type}' cannot be compiled: its sizes are not known")
        self._buffers[buffer] = Buffer(pointer, list(map(Index.of, buffer.shape)) if sizes is None else sizes)

    def _require(self, index: Index, bound: Index) -> None:
        """Fails the run unless 0 <= index <= bound."""
        if index.terms or bound.terms or not 0 <= index.constant <= bound.constant:
            with self._code.when(self._code.binary("icmp ugt", self._code.integer(index), self._code.integer(bound))):
                self._code.store(constant(OUT_OF_BOUNDS, "i32"), self._status)
                self._code.statement("ret void")

    def _round(self, control: Value) -> None:
        if self._library.x86 and control != self._rounding:
            rounding.write_control(self._code, control)
            self._rounding, self._library.changes_rounding = control, True

    def _kernel(self, op: kernel.FusedOp) -> None:
        nest = Nest(op, self._library.target)
        _GENERATORS[nest.plan.generator](nest)
        sizes = [self._buffers[value].sizes if shape_of(value) else () for value in op.operands]
        sources = loop_sources(op.indexing_maps, list(map(shape_of, op.operands)))
        bounds = [
            sizes[sources[loop][0]][sources[loop][1]] if bound == ir.DYNAMIC else Index.of(bound)
            for loop, bound in enumerate(op.bounds)
        ]
        dynamic = [
            self._code.integer(bound) for bound, static in zip(bounds, op.bounds, strict=True) if static == ir.DYNAMIC
        ]
        for needed, size in self._extents(op, bounds, sizes):
            self._require(needed, size)
        if any(map(rounds_down, op.walk())):
            self._round(rounding.DOWN)
        elif any(map(rounds_to_nearest, op.walk())):
            self._round(rounding.TO_NEAREST)
        constants = self._code.offset(self._constants, self._library.constants.add(nest.constants.contents()))
        arguments = [
            self._buffers[value].pointer if value in self._buffers else self._values[value] for value in nest.arguments
        ]
        self._code.call(
            self._library.add(nest.code, nest.plan.generator), "void", constants, self._status, *arguments, *dynamic
        )

    def _extents(
        self, op: kernel.FusedOp, bounds: Sequence[Index], sizes: Sequence[Sequence[Index]]
    ) -> list[tuple[Index, Index]]:
        """How far the kernel reaches into each axis that the verifier could not check, and that axis's size."""
        extents = []
        for map, own in zip(op.indexing_maps, sizes, strict=True):
            for index, size in zip(map.results, own, strict=True):
                if size.terms or any(bounds[loop].terms for loop in index.dimensions):
                    last = Index.of(index.evaluate([bound - 1 for bound in bounds]))
                    if last + 1 != size:
                        extents.append(
                            (self._code.index(self._code.overloaded("smax", self._code.integer(last + 1), 0)), size)
                        )
        return extents

    def _fill_halo(self, op: kernel.FillHaloOp) -> None:
        code, buffer = Function(), self._buffers[op.buffer]
        arguments = [
            buffer.pointer,
            self._code.cast(
                "zext" if op.value.type == ir.I1 else "sext", self._values[op.value], stored_name(op.value.type)
            ),
        ]
        pointer, fill = (code.parameter(argument.element) for argument in arguments)

        def passed(index: Index) -> Index:
            if index.terms:
                arguments.append(self._code.integer(index))
            return code.index(code.parameter("i64")) if index.terms else index

        low, high = (
            [self._index(size) for size in mixed.merge(*side)]
            for side in ((op.static_low, op.low), (op.static_high, op.high))
        )
        for before, after, size in zip(low, high, buffer.sizes, strict=True):
            self._require(before, size)
            self._require(after, size - before)
        filler = HaloFiller(
            code, self._library.target, fill, list(map(passed, buffer.sizes)), layout_of(op.buffer).strides
        )
        filler.emit(pointer, list(map(passed, low)), list(map(passed, high)))
        self._code.call(self._library.add(code, "halo"), "void", *arguments)

    def _constant(self, op: kernel.ConstantOp) -> None:
        """A kernel packs its own constants, so only other users need this one in the pool."""
        direct = any(
            not isinstance(user, kernel.FusedOp) and not isinstance(user.parent_op, kernel.FusedOp)
            for user in op.result.users
        )
        self._place(
            op.result,
            self._code.offset(self._constants, self._library.constants.add(op.value.array.tobytes()) if direct else 0),
        )

    def _view(self, op: memref.ViewOp) -> None:
        self._place(op.result, self._code.offset(self._buffers[op.source].pointer, self._index(op.byte_shift)))

    def _element(self, buffer: ir.Value, indices: Sequence[Index]) -> Value:
        offset = sum(
            (index * stride for index, stride in zip(indices, layout_of(buffer).strides, strict=True)), Index()
        )
        return self._code.offset(self._buffers[buffer].pointer, offset * buffer.type.dtype.itemsize)

    def _subview(self, op: memref.SubviewOp) -> None:
        offsets, sizes, steps = (list(map(self._index, part)) for part in Slice.of(op))
        for offset, size, step, whole in zip(offsets, sizes, steps, self._buffers[op.source].sizes, strict=True):
            if offset.terms or size.terms or whole.terms:
                self._require(size, whole)
                self._require(offset, whole)
                self._require(
                    self._code.index(
                        self._code.overloaded("smax", self._code.integer(offset + (size - 1) * step + 1), 0)
                    ),
                    whole,
                )
        self._place(
            op.result,
            self._element(op.source, offsets),
            [sizes[axis] for axis in kept_dimensions(op.static_sizes, op.result.shape) or ()],
        )

    def _reshape(self, op: Any) -> None:
        self._place(op.result, self._buffers[op.source].pointer)

    def _cast(self, op: memref.CastOp) -> None:
        pointer, sizes = self._buffers[op.source]
        for size, static in zip(sizes, op.result.shape, strict=True):
            self._require(Index() if static == ir.DYNAMIC else size - static, Index())
        self._place(
            op.result,
            pointer,
            [
                size if static == ir.DYNAMIC else Index.of(static)
                for size, static in zip(sizes, op.result.shape, strict=True)
            ],
        )

    def _dim(self, op: memref.DimOp) -> None:
        if op.index.constant is None:
            raise op.error("needs a constant index to be compiled")
        self._values[op.result] = self._code.integer(self._buffers[op.source].sizes[int(op.index.constant)])

    def _load_or_store(self, op: memref.LoadOp | memref.StoreOp) -> None:
        indices, stored = list(map(self._index, op.indices)), stored_name(op.memref.type)
        for index, size in zip(indices, self._buffers[op.memref].sizes, strict=True):
            self._require(index, size)
            self._require(index + 1, size)
        pointer = self._element(op.memref, indices)
        if isinstance(op, memref.LoadOp):
            self._values[op.result] = self._code.cast(
                "trunc", self._code.load(pointer, stored, reuse=False), element_name(op.result.type)
            )
        else:
            self._code.store(
                self._code.cast("zext" if op.value.type == ir.I1 else "sext", self._values[op.value], stored), pointer
            )

    def _region(self, region: ir.Region, arguments: Sequence[Value] = ()) -> list[Value]:
        """Code that may run after other code than what precedes it, and so cannot know the rounding mode."""
        self._rounding = None
        results = self._block(region.block, arguments) if region.blocks else []
        self._rounding = None
        return results

    def _counted(self, lower: Index, upper: Index, step: Index) -> Index:
        """How often a loop runs."""
        self._require(step - 1, Index.of(2**62))
        span = upper - lower
        return (
            self._code.index(self._code.overloaded("smax", self._code.integer(span), 0)) if span.terms else span
        ).ceildiv(step)

    def _for(self, op: scf.ForOp) -> None:
        lower, upper, step = map(self._index, (op.lower, op.upper, op.step))

        def body(index: Index, carried: list[Value]) -> list[Value]:
            return self._region(
                op.body,
                [self._code.resize(self._code.integer(lower + index * step), element_name(op.lower.type)), *carried],
            )

        results = self._code.loop(self._counted(lower, upper, step), body, [self._values[init] for init in op.inits])
        self._values.update(zip(op.results, results, strict=True))

    def _parallel(self, op: scf.ForallOp | scf.ParallelOp) -> None:
        parts: Sequence[Sequence[mixed.Size]] = (op.lower, op.upper, op.step)
        if isinstance(op, scf.ForallOp):
            parts = [
                mixed.merge(*each)
                for each in ((op.staticLowerBound, op.lower), (op.staticUpperBound, op.upper), (op.staticStep, op.step))
            ]
        loops = [tuple(map(self._index, each)) for each in zip(*parts, strict=True)]

        def nest(counters: list[Value]) -> None:
            if len(counters) == len(loops):
                self._region(op.body, counters)
            else:
                lower, upper, step = loops[len(counters)]
                self._code.loop(
                    self._counted(lower, upper, step),
                    lambda index, _: nest([*counters, self._code.integer(lower + index * step)]),
                )

        nest([])

    def _worker(self, op: kernel.WorkerOp) -> None:
        self._values[op.result] = constant(0, "i64")

    def _slots(self, values: Sequence[ir.Value]) -> list[Value]:
        return [self._code.alloca(element_name(value.type)) for value in values]

    def _write(self, values: Sequence[Value], slots: Sequence[Value]) -> None:
        for value, slot in zip(values, slots, strict=True):
            self._code.store(value, slot)

    def _read(self, values: Sequence[ir.Value], slots: Sequence[Value]) -> list[Value]:
        return [
            self._code.load(slot, element_name(value.type), reuse=False)
            for value, slot in zip(values, slots, strict=True)
        ]

    def _if(self, op: scf.IfOp) -> None:
        condition, slots = self._values[op.condition], self._slots(op.results)
        for region, taken in ((op.then_region, condition), (op.else_region, self._code.binary("xor", condition, 1))):
            with self._code.when(taken):
                self._write(self._region(region), slots)
        self._values.update(zip(op.results, self._read(op.results, slots), strict=True))

    def _while(self, op: scf.WhileOp) -> None:
        slots = self._slots(op.inits)
        self._write([self._values[init] for init in op.inits], slots)

        def iteration() -> Value:
            condition, *passed = self._region(op.before, self._read(op.inits, slots))
            self._values.update(zip(op.results, passed, strict=True))
            with self._code.when(condition):
                self._write(self._region(op.after, passed), slots)
            return condition

        self._code.repeat(iteration)

    _HANDLERS: dict[type[ir.Operation], Callable[["Host", Any], None]] = {  # noqa: RUF012
        kernel.FusedOp: _kernel,
        kernel.FillHaloOp: _fill_halo,
        kernel.ConstantOp: _constant,
        kernel.WorkerOp: _worker,
        memref.ViewOp: _view,
        memref.SubviewOp: _subview,
        memref.CollapseShapeOp: _reshape,
        memref.ExpandShapeOp: _reshape,
        memref.CastOp: _cast,
        memref.DimOp: _dim,
        memref.LoadOp: _load_or_store,
        memref.StoreOp: _load_or_store,
        scf.ForOp: _for,
        scf.ForallOp: _parallel,
        scf.ParallelOp: _parallel,
        scf.IfOp: _if,
        scf.WhileOp: _while,
    }
