"""Computes a tile of an op, and before it just as much of its producers as that tile needs.

A *box* is a range of indices along each axis of a tensor. A backward walk asks each producer for the smallest box that
covers all that its users read. A forward walk then emits the tiles. For rows 4 to 7 of two 3x3 convolutions:

    input rows 4..11  ->  first conv, rows 4..9  ->  second conv, rows 4..7

On tensors a tile is a value that stands for its box. On buffers it is written in place, and the caller has checked that
this is safe.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.checks import padded_shape
from qfuse.transforms.tiling.emitter import Emitter
from qfuse.transforms.tiling.indices import ZERO, Box, Span
from qfuse.transforms.tiling.nest import Nest, Tile


class Piece(NamedTuple):
    value: ir.Value
    box: Box


class Fusion:
    """`producers` are in program order. Each is a `tensor.pad`, or an op that has a `Nest`."""

    def __init__(self, emitter: Emitter, producers: Sequence[ir.Operation]) -> None:
        self._emitter, self._indices, self._producers = emitter, emitter.indices, producers
        self._wanted: dict[ir.Value, Box] = {}
        self._pieces: dict[ir.Value, Piece] = {}
        self._reads: dict[tuple[ir.Value, Box], ir.Value] = {}
        # For each op, the copy that computes its tile.
        self.tiles: dict[ir.Operation, ir.Operation] = {}

    def compute(
        self, root: Nest, tile: Tile, destinations: Mapping[tuple[ir.Operation, int], Piece] = {}
    ) -> ir.Operation:
        """`destinations` are tensors that some outputs use in place of their own, if they need just that box."""
        self._want_operands(root, tile)
        self._produce(destinations)
        return self._emit_nest(root, tile, destinations)

    def provide(self, value: ir.Value, box: Box) -> ir.Value:
        """A box of a producer's result."""
        self._want(value, box)
        self._produce({})
        return self._read(value, box)

    def _want(self, value: ir.Value, box: Box) -> None:
        self._wanted[value] = tuple(map(self._indices.hull, self._wanted.get(value, box), box))

    def _want_operands(self, nest: Nest, tile: Tile) -> None:
        for position, operand in enumerate(nest.op.operands):
            self._want(operand, nest.box(self._indices, position, tile))

    def _produce(self, destinations: Mapping[tuple[ir.Operation, int], Piece]) -> None:
        plans: dict[ir.Operation, tuple[Nest, Tile]] = {}
        for op in reversed(self._producers):
            if isinstance(op, tensor.PadOp) and op.result in self._wanted:
                self._want(op.source, self._unpadded(op))
            elif (nest := Nest.of(op)) and (tile := self._demand(nest)) is not None:
                plans[op] = nest, tile
                self._want_operands(nest, tile)
        for op in self._producers:
            if op in plans:
                self._emit_nest(*plans[op], destinations)
            elif isinstance(op, tensor.PadOp) and op.result in self._wanted:
                self._emit_pad(op)

    def _demand(self, nest: Nest) -> Tile | None:
        """The tile that gives all that is wanted of the op."""
        written = nest.op.results or [nest.op.operands[position] for position in nest.outputs]
        tiles = [
            nest.tile_for(self._indices, position, self._wanted[value])
            for position, value in zip(nest.outputs, written, strict=True)
            if value in self._wanted
        ]
        if not tiles:
            return None
        tile = tiles[0]
        for other in tiles[1:]:
            tile = {loop: self._indices.hull(span, other[loop]) for loop, span in tile.items() if loop in other}
        # Where every band reads only padding, the op stays as it is.
        return None if any(self._indices.at_most(span.size, 0) for span in tile.values()) else tile

    def _read(self, value: ir.Value, box: Box) -> ir.Value:
        if (value, box) not in self._reads:
            source, within = value, box
            if piece := self._pieces.get(value):
                source = piece.value
                within = tuple(
                    Span(span.start - own.start, span.size) for span, own in zip(box, piece.box, strict=True)
                )
            self._reads[value, box] = source if piece and piece.box == box else self._emitter.cut(source, within)
        return self._reads[value, box]

    def _emit_nest(
        self, nest: Nest, tile: Tile, destinations: Mapping[tuple[ir.Operation, int], Piece]
    ) -> ir.Operation:
        op, emitter = nest.op, self._emitter
        boxes = [nest.box(self._indices, position, tile) for position in range(len(op.operands))]
        operands = []
        for position, (operand, box) in enumerate(zip(op.operands, boxes, strict=True)):
            is_output = position in nest.outputs and bool(op.results)
            if (given := destinations.get((op, position))) and given.box == box:
                operands.append(emitter.cut(given.value, box))
            elif is_output and (isinstance(operand.owner, tensor.EmptyOp) or _overwrites_output(op)):
                operands.append(emitter.blank(operand, box))
            else:
                operands.append(self._read(operand, box))
        types = [operands[position].type for position in nest.outputs if op.results]
        copy = op.create(operands, types, op.attributes, [region.clone({}) for region in op.regions])
        for index in _own_indices(copy):
            if index.dim in tile:
                self._shift(ir.Builder.after(index), index.result, tile[index.dim])
        if isinstance(copy, kernel.FusedOp):
            sizes = (emitter.size(tile[loop].size) if loop in tile else bound for loop, bound in enumerate(copy.bounds))
            copy.bounds = mixed.static(sizes)
        self._add(op, copy, boxes[nest.outputs.start :])
        return copy

    def _unpadded(self, op: tensor.PadOp) -> Box:
        """The part of the source that lies in the wanted box of a pad's result."""
        indices, box = self._indices, list(self._indices.whole(op.source))
        wanted = zip(self._wanted[op.result], indices.whole(op.result), indices.padding(op), strict=True)
        for axis, (span, whole, (low, high)) in enumerate(wanted):
            if low == high == ZERO:
                box[axis] = span
            elif not indices.covers(span, whole):
                ends = (
                    indices.minimum(indices.maximum(end - low, 0), box[axis].size) for end in (span.start, span.stop)
                )
                start, stop = ends
                # The minimum changes no value. It shows the limit where the source's size is dynamic.
                box[axis] = Span(start, indices.minimum(stop - start, span.size))
        return tuple(box)

    def _emit_pad(self, op: tensor.PadOp) -> None:
        indices, emitter = self._indices, self._emitter
        box, inner = self._wanted[op.result], self._unpadded(op)
        sides = indices.padding(op)
        for axis, (span, part, whole) in enumerate(zip(box, inner, indices.whole(op.result), strict=True)):
            if sides[axis] != (ZERO, ZERO) and not indices.covers(span, whole):
                before = indices.minimum(indices.maximum(sides[axis][0] - span.start, 0), span.size)
                # With a free size, only a sum of the very values shows later that the tile's size is bounded.
                parts = [
                    each if ir.is_fixed(op.result.shape[axis]) else emitter.settled(each)
                    for each in (part.size, before)
                ]
                sides[axis] = before, span.size - parts[0] - parts[1]
        source = self._read(op.source, inner)
        (low, static_low), (high, static_high) = (
            mixed.split(emitter.size(pair[end]) for pair in sides) for end in (0, 1)
        )
        sizes = [indices.as_size(indices.simplified(span.size)) for span in box]
        shape = padded_shape(source.shape, static_low, static_high)
        shape = tuple(known if size is None else size for size, known in zip(sizes, shape, strict=True))
        body = op.body.clone({})
        for argument, span in zip(body.block.arguments, box, strict=True):
            self._shift(ir.Builder(body.block, body.block.first, op.location), argument, span)
        type = ir.TensorType(shape, source.shaped.element)
        copy = tensor.PadOp(source, low, high, type, static_low=static_low, static_high=static_high, body=body)
        self._add(op, copy, [box])

    def _shift(self, builder: ir.Builder, index: ir.Value, span: Span) -> None:
        """Makes the users of an index within a tile see the index within the whole."""
        if (uses := list(index.uses)) and span.start != ZERO:
            index.replace_uses(builder.value(arith.AddiOp(index, self._emitter.value(span.start))), uses)

    def _add(self, op: ir.Operation, copy: ir.Operation, boxes: Sequence[Box]) -> None:
        copy.location = op.location
        self.tiles[op] = self._emitter.builder.add(copy)
        self._pieces.update(zip(op.results, map(Piece, copy.results, boxes), strict=True))


def _overwrites_output(op: ir.Operation) -> bool:
    """A kernel never reads its output, and writes one element at each point of its parallel loops."""
    return isinstance(op, kernel.FusedOp) and math.prod(op.bounds[: op.parallel_loops]) == op.output.shaped.size


def _own_indices(op: ir.Operation) -> list[linalg.IndexOp | kernel.IndexOp]:
    """The index ops that name loops of `op`, and not of a structured op inside it."""
    found = []
    for inner in (inner for block in op.blocks for inner in block):
        if isinstance(inner, linalg.IndexOp | kernel.IndexOp):
            found.append(inner)
        elif not inner.name.startswith(("linalg.", "kernel.")):
            found += _own_indices(inner)
    return found
