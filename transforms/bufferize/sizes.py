"""Traces the dynamic sizes of tensors back to index values, and bounds them."""

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.arith.trace import Scalar, as_value
from qfuse.dialects.bufferization import ops_gen as bufferization
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.linalg.interface import is_structured
from qfuse.dialects.linalg.structure import shape_of
from qfuse.dialects.memref import ops_gen as memref
from qfuse.dialects.scf import ops_gen as scf
from qfuse.dialects.shaped import Slice, kept_dimensions
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import size_of
from qfuse.ir import limits
from qfuse.transforms.analysis.ranges import Ranges
from qfuse.transforms.bufferize import buffers
from qfuse.transforms.tiling.indices import Indices


def pad_amounts(op: tensor.PadOp) -> tuple[list[mixed.Size], list[mixed.Size]]:
    return mixed.merge(op.static_low, op.low), mixed.merge(op.static_high, op.high)


def _carried_inits(loop: ir.Operation) -> list[ir.Value]:
    """The values that an `scf.for` or `scf.forall` starts with, one for each result and each last block argument."""
    return loop.operands[len(loop.operands) - len(loop.results) :]


class Sizes:
    def __init__(self) -> None:
        # Where tensors are, or will be. A size that cannot be traced is read off the buffer.
        self.homes: dict[ir.Value, ir.Value] = {}
        self._known: dict[ir.Value, list[mixed.Size]] = {}
        self._ranges, self._indices = Ranges(), Indices()

    def of(self, value: ir.Value) -> list[mixed.Size]:
        if value.shaped.is_static:
            return list(value.shape)
        if value not in self._known:
            self._known[value] = [
                traced if size == ir.DYNAMIC else size
                for size, traced in zip(value.shape, self._trace(value), strict=True)
            ]
        return self._known[value]

    def capacity(self, value: ir.Value, location: ir.Location) -> tuple[int, ...]:
        """A static shape that has room for the tensor."""
        shape = tuple(self._greatest(size) if isinstance(size, ir.Value) else size for size in self.of(value))
        if any(ir.is_fixed(size) and size > limits.ELEMENTS for size in shape):
            raise ir.Error(f"the size of a '{value.type}' has no bound that is known at compile time", location)
        return shape

    def _greatest(self, size: ir.Value) -> int:
        if (known := self._indices.as_size(expression := self._indices.of(size))) is not None:
            return ir.maximum(known, 0)
        _, high = self._indices.limits(expression)
        return max(int(min(high, self._ranges.of(size).high)), 0)

    def _trace(self, value: ir.Value) -> list[mixed.Size]:
        op = value.owner.parent.parent if isinstance(value.owner, ir.Block) and value.owner.parent else value.owner
        match op:
            case tensor.EmptyOp() | tensor.GenerateOp() | memref.AllocOp() | memref.AllocaOp():
                return mixed.merge(value.shape, op.sizes)
            case tensor.ExtractSliceOp() | memref.SubviewOp():
                sizes = Slice.of(op).sizes
                return [sizes[axis] for axis in kept_dimensions(op.static_sizes, value.shape) or ()]
            case tensor.CastOp() | memref.CastOp() | bufferization.ToTensorOp() if shape_of(op.operands[0]):
                return self.of(op.operands[0])
            case tensor.ExpandShapeOp():
                return mixed.merge(op.static_output_shape, op.output_shape)
            case tensor.InsertSliceOp() | tensor.InsertOp():
                return self.of(op.dest)
            case kernel.FusedOp():
                return self.of(op.output)
            case tensor.PadOp():
                builder = ir.Builder.before(op)
                return [
                    (Scalar(builder, as_value(builder, size)) + low + high).value
                    for size, low, high in zip(self.of(op.source), *pad_amounts(op), strict=True)
                ]
            case scf.ForOp() | scf.ForallOp():
                siblings = op.body.block.arguments if isinstance(value.owner, ir.Block) else op.results
                return self.of(_carried_inits(op)[value.index - len(siblings)])
            case ir.Operation() if op is value.owner and is_structured(op):
                return self.of(op.group("outputs")[value.index])
        assert isinstance(op, ir.Operation)
        if buffer := value if buffers.is_buffer(value) else self.homes.get(value):
            assert buffer.block
            following = buffer.owner.next if isinstance(buffer.owner, ir.Operation) else buffer.block.first
            builder = ir.Builder(buffer.block, following, op.location)
            return [size_of(builder, buffer, axis) for axis in range(len(value.shape))]
        raise op.error(f"gives a '{value.type}' whose size cannot be traced; it needs a static shape")
