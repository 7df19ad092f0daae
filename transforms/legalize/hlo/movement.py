"""Lowers the mhlo ops that move elements."""

from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.arith.trace import Scalar, constant_tensor
from qfuse.dialects.arrays.geometry import spread
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo import scalars
from qfuse.dialects.hlo.attributes import GatherDimensions, integers
from qfuse.dialects.linalg import movement
from qfuse.dialects.linalg.builders import Indexed, at, generate, loop_index
from qfuse.dialects.shaped import Slice
from qfuse.dialects.tensor import builders as tensors
from qfuse.dialects.tensor.builders import only_element
from qfuse.transforms.legalize.hlo.layouts import destinations


def rearrange(builder: ir.Builder, op: mhlo.TransposeOp | mhlo.BroadcastInDimOp) -> ir.Value:
    order = [axis for size, axis in zip(op.operand.shape, destinations(op), strict=True) if size != 1]
    if isinstance(op, mhlo.TransposeOp) and order == sorted(order):
        return tensors.reshape(builder, op.operand, op.result.shape)
    return movement.rearrange(builder, op.operand, op.result.shape, destinations(op))


def reverse(builder: ir.Builder, op: mhlo.ReverseOp) -> ir.Value:
    return movement.reverse(builder, op.operand, integers(op, "dimensions"))


def extract(builder: ir.Builder, source: ir.Value, box: Slice) -> ir.Value:
    return source if tuple(box.sizes) == source.shape else tensors.extract_slice(builder, source, box)


def _insert(
    builder: ir.Builder, part: ir.Value, whole: ir.Value, starts: Sequence[mixed.Size], strides: Sequence[int] = ()
) -> ir.Value:
    if 0 in part.shape:
        return whole
    if part.shape == whole.shape:
        return part
    return tensors.insert_slice(builder, part, whole, Slice.box(starts, part.shape, strides))


def static_slice(builder: ir.Builder, op: mhlo.SliceOp) -> ir.Value:
    return extract(builder, op.operand, Slice(integers(op, "start_indices"), op.result.shape, integers(op, "strides")))


def padded(builder: ir.Builder, source: ir.Value, fill: ir.Value | float, amounts: Sequence[Sequence[int]]) -> ir.Value:
    """`amounts` has the low padding, the high padding and the step between elements of each dimension."""
    shape, starts, counts, places, steps = [], [], [], [], []
    for size, (low, high, step) in zip(source.shape, amounts, strict=True):
        shape.append(low + spread(size, step) + high)
        starts.append(ir.maximum(0, -(low // step)))
        counts.append(ir.maximum(0, ir.minimum(size, (shape[-1] - 1 - low) // step + 1) - starts[-1]))
        places.append(low + starts[-1] * step)
        steps.append(1 if counts[-1] in (0, 1) else step)
    fill = fill if isinstance(fill, ir.Value) else constant_tensor(builder, fill, source.shaped.element)
    if 0 in counts:
        return movement.copy(builder, (fill, []), shape)
    kept = extract(builder, source, Slice.box(starts, counts))
    if max(steps, default=1) > 1:
        return _insert(builder, kept, movement.copy(builder, (fill, []), shape), places, steps)
    after = [size - place - count for size, place, count in zip(shape, places, counts, strict=True)]
    filling = only_element(builder, fill).value if fill.constant is None else fill.constant.item()
    return tensors.pad(builder, kept, places, after, filling)


def pad(builder: ir.Builder, op: mhlo.PadOp) -> ir.Value:
    amounts = zip(*(integers(op, name) for name in op.DEFINITION.attrs), strict=True)
    return padded(builder, op.operand, op.padding_value, [(low, high, gap + 1) for low, high, gap in amounts])


def concatenate(builder: ir.Builder, op: mhlo.ConcatenateOp) -> ir.Value:
    result = tensors.empty(builder, op.result.shape, op.result.shaped.element)
    corner = [0] * op.result.shaped.rank
    for input in op.inputs:
        result = _insert(builder, input, result, corner)
        corner[op.dimension] += input.shape[op.dimension]
    return result


def _fitted(start: Scalar, last: int) -> Scalar:
    """An index of any integer type, moved into [0, last]."""
    if start.type == ir.IntegerType(64, "ui"):
        start = scalars.arithmetic("minimum", start, start.like(last))
    return start.to(ir.I64).clip(0, last).to(ir.INDEX)


def _corner(
    builder: ir.Builder, op: mhlo.DynamicSliceOp | mhlo.DynamicUpdateSliceOp, box: ir.Value
) -> list[mixed.Size]:
    triples = zip(op.start_indices, op.operand.shape, box.shape, strict=True)
    return [
        _fitted(only_element(builder, start), whole - size).value if whole != size else 0
        for start, whole, size in triples
    ]


def dynamic_slice(builder: ir.Builder, op: mhlo.DynamicSliceOp) -> ir.Value:
    return extract(builder, op.operand, Slice.box(_corner(builder, op, op.result), op.result.shape))


def dynamic_update_slice(builder: ir.Builder, op: mhlo.DynamicUpdateSliceOp) -> ir.Value:
    return _insert(builder, op.update, op.operand, _corner(builder, op, op.update))


def gather(builder: ir.Builder, op: mhlo.GatherOp) -> ir.Value:
    numbers, shape, sizes = GatherDimensions.of(op), op.operand.shape, integers(op, "slice_sizes")
    loops, vector = ir.dims(op.result.shaped.rank), numbers.index_vector_dim
    batch, running = numbers.batch(len(loops)), numbers.running(len(shape), len(loops))

    def component(index: int) -> Indexed:
        indices: list[ir.AffineExpr | int] = [loops[axis] for axis in batch]
        indices.insert(vector, index)
        return op.start_indices, indices[: op.start_indices.shaped.rank]

    def element(*inputs: Scalar) -> Scalar:
        *starts, near = inputs
        corner, place = dict(zip(numbers.start_index_map, starts, strict=True)), []
        for axis, size in enumerate(shape):
            index = loop_index(near, running[axis]) if axis in running else near.like(0, ir.INDEX)
            place.append(index + _fitted(corner[axis], size - sizes[axis]) if axis in corner else index)
        return at(near.like(op.operand), *place)

    inputs = map(component, range(len(numbers.start_index_map)))
    return generate(builder, op.result.shape, op.result.shaped.element, element, *inputs)
