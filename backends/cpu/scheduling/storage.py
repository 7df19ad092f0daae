"""The ways to store a tensor, and the rewriting of ops to read and write it that way."""

from dataclasses import dataclass

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.kernel.parts import Operand
from qfuse.dialects.shaped import Slice
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.transforms.analysis.clamps import as_clamp
from qfuse.transforms.analysis.ranges import Ranges


@dataclass(frozen=True)
class Encoding:
    """An integer is stored plus `offset`, as `element`, and is read back as unsigned if `element` is."""

    element: ir.IntegerType
    offset: int
    # How the original's bits are read.
    unsigned_source: bool = False

    @property
    def signless(self) -> ir.IntegerType:
        return ir.IntegerType(self.element.width)

    def encode(self, value: Scalar) -> Scalar:
        return (value.to(ir.I32, self.unsigned_source) + self.offset).to(self.signless)

    def of_constant(self, value: ir.Array) -> int:
        number = int(value.view(f"u{value.itemsize}") if self.unsigned_source else value) + self.offset
        return int(np.array(number).astype(self.signless.dtype))

    def decode(self, stored: Scalar) -> Scalar:
        wide = stored.to(ir.I32, self.element.unsigned)
        return wide - self.offset if self.offset else wide


@dataclass(frozen=True)
class Storage:
    """With a `block`, [n, ..., c] is stored as [n, c / block, ..., block]. docs/architecture.md has a drawing."""

    encoding: Encoding | None = None
    block: int | None = None

    def shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0], -(-shape[-1] // self.block), *shape[1:-1], self.block) if self.block else shape

    def type(self, type: ir.ShapedType) -> ir.TensorType:
        return ir.TensorType(self.shape(type.shape), self.encoding.signless if self.encoding else type.element)

    def map(self, map: ir.AffineMap) -> ir.AffineMap:
        if not self.block:
            return map
        first, *middle, channel = map.results
        return ir.AffineMap.of(map.dimension_count, [first, channel // self.block, *middle, channel % self.block])

    def slice(self, op: tensor.ExtractSliceOp | tensor.InsertSliceOp) -> Slice:
        """The op's box in the stored form. It starts at a block."""
        box = Slice.of(op)
        if not self.block:
            return box
        planes = op.static_offsets[-1] // self.block, -(-op.static_sizes[-1] // self.block), 1
        parts = zip(box, planes, (0, self.block, 1), strict=True)
        return Slice(*([sizes[0], plane, *sizes[1:-1], within] for sizes, plane, within in parts))

    def fill(self, builder: ir.Builder, value: ir.Value) -> ir.Value | float:
        """A pad's value in the stored form."""
        if value.constant is not None:
            return self.encoding.of_constant(value.constant) if self.encoding else value.constant.item()
        return self.encoding.encode(Scalar(builder, value)).value if self.encoding else value

    def read(self, operand: Operand, stored: ir.Value) -> None:
        """Points a kernel's operand at the stored form."""
        operand.value, operand.map = stored, self.map(operand.map)
        argument = operand.argument
        if not self.encoding or not argument:
            return
        assert isinstance(argument.owner, ir.Block)
        block, uses, original, ranges = argument.owner, list(argument.uses), argument.type, Ranges()
        # What only widens and shifts the element is computed from the stored form, so that a product stays one.
        wider = (op.results[0] for op in block if op.results and op.results[0].type in (ir.I16, ir.I32, ir.I64))
        readings = [(value, as_clamp(value, ranges)) for value in wider]
        argument.type = self.encoding.signless
        wide = self.encoding.decode(Scalar(ir.Builder(block, block.first), argument))
        for user, position in uses:
            user.set_operand(position, wide.to(original).value)
        for value, clamp in readings:
            if clamp.source is argument and clamp.is_shift and clamp.unsigned == self.encoding.unsigned_source:
                shifted = wide.to(value.type) + clamp.offset if clamp.offset else wide.to(value.type)
                value.replace_uses(shifted.value)

    def write(self, output: Operand, epilogue: ir.Block, destination: ir.Value) -> None:
        output.value, output.map = destination, self.map(output.map)
        if self.encoding:
            last = epilogue.terminator
            last.set_operand(0, self.encoding.encode(Scalar(ir.Builder.before(last), last.operands[0])).value)
