"""Sums each run of inputs in integers, and adds that, times the run's two scales, to a float.

The weights stay packed. An element of a loaded vector has those of several steps, the first in its lowest bits.
"""

import functools
import math

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.dots import DotKernel, Sums
from qfuse.backends.cpu.codegen.function import Index, Value, constant, element_name
from qfuse.backends.cpu.codegen.instructions import dot_product, prefetch
from qfuse.backends.cpu.codegen.loops import Loops
from qfuse.backends.cpu.codegen.nest import Nest, Tile, moved, placed
from qfuse.backends.cpu.codegen.widening import as_halves
from qfuse.dialects.arith.intervals import Range

# The inner loop's body takes this many steps of the dot product, if they divide a run.
_STEPS = 8
# How far ahead of their loads the weights are asked for, in bytes.
_AHEAD = 4096


def emit_blockwise(nest: Nest) -> None:
    runs, shape = _Runs(kernel := DotKernel(nest)), (1, nest.plan.columns, 1)
    Loops(nest, short_spans=True).emit(kernel.pixel_loops, shape, True, runs.emit_tile, (kernel.facts, runs.facts))


class _Table:
    """Constants that come as [channel, run, ...], stored so that each block of channels is one stream."""

    def __init__(self, kernel: DotKernel, values: ir.Array) -> None:
        self._kernel, size = kernel, values.itemsize
        self._element = {2: "half", 4: "float"}[size] if values.dtype.kind == "f" else f"i{8 * size}"
        by_block = kernel.by_block(values[..., None])
        self._start = kernel.nest.constant(np.ascontiguousarray(by_block))
        self._strides = ir.row_major_strides((*by_block.shape[:-2], len(kernel.orders), size * kernel.nest.lanes))
        self.facts = self._start, self._element

    def address(self, tile: Tile, *indices: Index | int) -> Value:
        """The last index is that of one of the tile's vectors."""
        block = tile.point[self._kernel.nest.channel] // self._kernel.nest.target.block
        terms = [Index.of(index) * stride for index, stride in zip((block, *indices), self._strides, strict=False)]
        return self._kernel.code.offset(self._start, Index.sum(terms))

    def load(self, tile: Tile, *indices: Index | int) -> Value:
        return self._kernel.code.load(self.address(tile, *indices), self._element, self._kernel.nest.lanes)


class _Runs:
    def __init__(self, kernel: DotKernel) -> None:
        products, dot = kernel.products, kernel.dot
        self._kernel, self._code, self._run, self._depth = kernel, kernel.code, products.run, products.depth_loop
        low, high = Range.of_array(products.stored_weights)
        self._bits = next(bits for bits in (2, 4, 8) if high - low < 2**bits)
        # They are packed without a sign.
        shift = low if low < 0 or high >> self._bits else 0
        zeros = products.by_run(products.weight.zero, 0).astype(np.int32) - shift
        stored = products.stored_weights.view(np.uint8).reshape(*zeros.shape, self._run)
        stored = stored - np.uint8(shift % 256) if shift else stored
        if dot.burst:
            # The float sums then wait on the stack. LLVM aligns their slots only if the frame has something so aligned.
            self._code.alloca("i8", kernel.nest.target.vector_bytes)
        self._steps_in_a_load = dot.weight.width // self._bits
        self._steps = math.gcd(_STEPS, self._run // dot.group)

        scales = products.by_run(products.weight.scale, 1)
        halves = as_halves(scales) if kernel.nest.target.has_halves else None
        tables = {"weights": self._packed(stored), "scales": scales if halves is None else halves}
        self._zero = int(zeros.flat[0]) if np.ptp(zeros) == 0 else None
        if self._zero is None:
            tables["zeros"] = zeros.astype(dot.weight.dtype)
        if products.activation.offset:
            sums = np.einsum("...i->...", stored, dtype=np.int32) - zeros * self._run
            tables["sums"] = sums.astype(np.int16) if Range.of_array(sums).within(ir.I16.limits) else sums
        self._tables = {name: _Table(kernel, values) for name, values in tables.items()}
        self.facts = self._bits, self._zero, *((name, table.facts) for name, table in self._tables.items())

    def _packed(self, stored: ir.Array) -> ir.Array:
        """[channel, run, load], where an element is all that a lane holds."""
        dot, count = self._kernel.dot, self._steps_in_a_load
        size = dot.weight.dtype.itemsize
        lanes = np.ascontiguousarray(stored, f"u{size}").view(f"u{size * dot.group}")
        steps = (lanes[..., step::count] << step * self._bits for step in range(count))
        return np.asarray(functools.reduce(np.bitwise_or, steps))

    def emit_tile(self, tile: Tile) -> None:
        kernel, code, nest = self._kernel, self._code, self._kernel.nest
        vectors, floats = kernel.epilogue.lanes(tile), nest.target.dot("f32xf32")
        initial = kernel.initial_sums(tile, vectors)
        lookahead, runs = kernel.lookahead(tile), nest.parts.bounds[-1] // self._run

        def add_run(run: Index, carried: list[Value]) -> list[Value]:
            assert kernel.products.activation.scale
            rows = nest.cursor(kernel.products.activation.scale, placed(tile.point, self._depth, run * self._run))
            lookahead.ask(run, runs)
            totals = []
            for ((pixel, vector), whole), total in zip(self._sum_run(tile, run).items(), carried, strict=True):
                scales = code.cast("fpext", self._tables["scales"].load(tile, run, vector), "float")
                scaled = code.binary("fmul", code.cast("sitofp", whole, "float"), scales)
                row_scale = code.splat(rows.read(rows.offset(tile.pixels[pixel]), 0), nest.lanes)
                totals.append(dot_product(code, floats, total, scaled, row_scale, nest.target.has_fma))
            return totals

        totals = code.loop(runs, add_run, list(initial.values()))
        kernel.epilogue.finish(tile, dict(zip(initial, totals, strict=True)), vectors)

    def _sum_run(self, tile: Tile, run: Index) -> Sums:
        kernel, group, keys = self._kernel, self._kernel.dot.group, list(self._kernel.epilogue.lanes(tile))

        def chunk(index: Index, carried: list[Value]) -> list[Value]:
            sums, first = kernel.running(carried, self._steps), index * self._steps
            point = placed(tile.point, self._depth, run * self._run + first * group)
            inputs = kernel.nest.cursor(kernel.activation, point)
            for step in range(self._steps):
                weights = [self._weights(tile, run, first, step, vector) for vector in range(len(tile.vectors))]
                for position, (pixel, vector) in enumerate(keys):
                    place = inputs.pointer(inputs.offset(moved(tile.pixels[pixel], self._depth, step * group)))
                    sums.add(position, step, kernel.broadcast(place), weights[vector])
            return sums.values

        starts = [self._start(tile, run, vector) for _, vector in keys]
        return dict(zip(keys, self._code.loop(self._run // group // self._steps, chunk, starts), strict=True))

    def _start(self, tile: Tile, run: Index, vector: int) -> Value:
        """What the offset of the stored activations leaves out of a run's sum."""
        if not (offset := self._kernel.products.activation.offset):
            return constant(0, "i32", self._kernel.nest.lanes)
        return self._code.binary("mul", self._code.resize(self._tables["sums"].load(tile, run, vector), "i32"), offset)

    def _weights(self, tile: Tile, run: Index, first: Index, step: int, vector: int) -> Value:
        """Less their zero points, for a step of the chunk that starts with `first`."""
        code, dot, table = self._code, self._kernel.dot, self._tables["weights"]
        load, place = first // self._steps_in_a_load + step // self._steps_in_a_load, step % self._steps_in_a_load
        if not (place or vector or self._kernel.nest.target.embedded):
            prefetch(code, code.offset(table.address(tile, run, load, 0), _AHEAD))
        packed = code.reinterpret(table.load(tile, run, load, vector), element_name(dot.weight))
        own = code.binary("and", code.binary("lshr", packed, place * self._bits), 2**self._bits - 1)
        if self._zero is not None:
            return code.binary("sub", own, self._zero % 2**own.bits)
        zeros = self._tables["zeros"].load(tile, run, vector)
        return code.binary("sub", own, code.shuffle([lane // dot.group for lane in range(own.lanes)], zeros))
