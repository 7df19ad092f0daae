"""The shapes that an HLO op's results must have. Working them out also checks its operands and attributes."""

import math
from collections.abc import Callable, Iterable, Sequence

from qfuse import ir
from qfuse.dialects.arith.semantics import width_of
from qfuse.dialects.arrays.geometry import spread
from qfuse.dialects.hlo.attributes import (
    DYNAMIC_FORMS,
    ConvDimensions,
    Dimensions,
    DotDimensions,
    GatherDimensions,
    integer,
    integers,
    mnemonic,
    window_of,
)

Shape = tuple[int, ...]


def require(op: ir.Operation, condition: object, expectation: str) -> None:
    if not condition:
        raise op.error(f"expects {expectation}")


def is_ranked(op: ir.Operation) -> bool:
    return all(isinstance(value.type, ir.TensorType) for value in (*op.operands, *op.results))


def is_static(op: ir.Operation) -> bool:
    return is_ranked(op) and all(value.shaped.is_static for value in (*op.operands, *op.results))


def merge(op: ir.Operation, what: str, *shapes: Sequence[int]) -> Shape:
    """The one shape that all of these describe."""
    known = [[size for size in sizes if size != ir.DYNAMIC] for sizes in zip(*shapes, strict=False)]
    if len(set(map(len, shapes))) > 1 or not all(ir.agree(sizes[0], size) for sizes in known for size in sizes[1:]):
        spelled = " and ".join(dict.fromkeys(str(list(shape)).replace(str(ir.DYNAMIC), "?") for shape in shapes))
        raise op.error(f"expects {what} to agree, but got {spelled}")
    return tuple(ir.simplest(*sizes) if sizes else ir.DYNAMIC for sizes in known)


def pick(shape: Sequence[int], axes: Iterable[int]) -> Shape:
    return tuple(shape[axis] for axis in axes)


def without(shape: Sequence[int], axes: Sequence[int]) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def inverse(permutation: Sequence[int]) -> Dimensions:
    return tuple(map(permutation.index, range(len(permutation))))


def _axes(op: ir.Operation, what: str, axes: Dimensions, rank: int, count: int | None = None) -> Dimensions:
    valid = len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes) and count in (None, len(axes))
    amount = "" if count is None else f"{count} "
    require(op, valid, f"{what} to be {amount}distinct dimensions of a tensor of rank {rank}, but got {list(axes)}")
    return axes


def _axis(op: ir.Operation, name: str, shape: Shape) -> int:
    return _axes(op, name, (integer(op, name),), len(shape))[0]


def _per_dimension(op: ir.Operation, shape: Shape, *names: str) -> list[Dimensions]:
    lists = [integers(op, name) for name in names]
    require(op, all(len(each) == len(shape) for each in lists), f"{len(shape)} numbers in {', '.join(names)}")
    return lists


def _fits(op: ir.Operation, what: str, box: Shape, shape: Shape) -> None:
    pairs = [pair for pair in zip(box, shape, strict=False) if ir.DYNAMIC not in pair]
    inside = all(ir.at_most(0, part) and ir.at_most(part, size) for part, size in pairs)
    require(op, len(box) == len(shape) and inside, f"{what} to fit the operand")


def _elementwise(op: ir.Operation, *shapes: Shape) -> Shape:
    scalars = {"select": (0,), "clamp": (0, 2)}.get(mnemonic(op), ())
    return merge(op, "the operands' shapes", *(s for index, s in enumerate(shapes) if s or index not in scalars))


def placements(op: ir.Operation) -> list[Dimensions]:
    """The dimensions of a `chlo` op's result that each operand's become."""
    ranks = [value.shaped.rank for value in op.operands]
    full = max(ranks)
    aligned = integers(op, "broadcast_dimensions", range(full - min(ranks), full))
    return [
        tuple(range(full)) if rank == full else _axes(op, "broadcast_dimensions", aligned, full, rank) for rank in ranks
    ]


def _implicit_broadcast(op: ir.Operation, *shapes: Shape) -> Shape:
    placed = [dict(zip(axes, shape, strict=True)) for axes, shape in zip(placements(op), shapes, strict=True)]
    columns = [[each.get(axis, 1) for each in placed] for axis in range(max(map(len, shapes)))]
    return tuple(
        merge(op, "sizes", *([size] for size in sizes if size != 1 or set(sizes) == {1}))[0] for sizes in columns
    )


def _bitcast(op: ir.Operation, shape: Shape) -> Shape:
    source, target = width_of(op.operands[0].type), width_of(op.results[0].type)
    require(op, min(source, target) and max(source, target) % min(source, target) == 0, "one width to divide the other")
    if source >= target:
        return shape if source == target else (*shape, source // target)
    merge(op, "the last dimension and the ratio of the widths", shape[-1:], [target // source])
    return shape[:-1]


def _iota(op: ir.Operation, *_: Shape) -> Shape:
    _axis(op, "iota_dimension", op.results[0].shape)
    return op.results[0].shape


def _reshape(op: ir.Operation, shape: Shape, *_: Shape) -> Shape:
    result = op.results[0].shape
    equal = ir.DYNAMIC in shape + result or ir.agree(math.prod(shape), math.prod(result))
    require(op, equal, "as many elements in its result as in its operand")
    return result


def _broadcast(op: ir.Operation, shape: Shape, *_: Shape) -> Shape:
    result = op.results[0].shape
    axes = _axes(op, "broadcast_dimensions", integers(op, "broadcast_dimensions"), len(result), len(shape))
    merge(op, "sizes other than 1", [ir.DYNAMIC if size == 1 else size for size in shape], pick(result, axes))
    return result


def _transpose(op: ir.Operation, shape: Shape) -> Shape:
    return pick(shape, _axes(op, "permutation", integers(op, "permutation"), len(shape), len(shape)))


def _reverse(op: ir.Operation, shape: Shape) -> Shape:
    _axes(op, "dimensions", integers(op, "dimensions"), len(shape))
    return shape


def _concatenate(op: ir.Operation, *shapes: Shape) -> Shape:
    require(op, shapes, "an operand")
    axis = max(_axis(op, "dimension", shape) for shape in shapes)
    rest, sizes = merge(op, "the other sizes", *(without(s, [axis]) for s in shapes)), [s[axis] for s in shapes]
    return (*rest[:axis], ir.DYNAMIC if ir.DYNAMIC in sizes else sum(sizes), *rest[axis:])


def _slice(op: ir.Operation, shape: Shape) -> Shape:
    starts, limits, strides = _per_dimension(op, shape, "start_indices", "limit_indices", "strides")
    require(op, min(strides, default=1) > 0, "positive strides")
    _fits(op, "the limits", limits, shape)
    _fits(op, "the starts", starts, limits)
    return tuple(-((start - limit) // stride) for start, limit, stride in zip(starts, limits, strides, strict=True))


def _pad(op: ir.Operation, shape: Shape, fill: Shape) -> Shape:
    amounts = _per_dimension(op, shape, "edge_padding_low", "edge_padding_high", "interior_padding")
    require(op, not fill and min(amounts[2], default=0) >= 0, "a padding value of rank 0, and no negative interior")
    return tuple(
        size if size == ir.DYNAMIC else low + spread(size, interior + 1) + high
        for size, low, high, interior in zip(shape, *amounts, strict=True)
    )


def _dynamic_box(op: ir.Operation, box: Shape, shape: Shape, starts: Sequence[Shape]) -> None:
    require(op, len(starts) == len(shape) and not any(starts), "a start index of rank 0 for each dimension")
    _fits(op, "the slice", box, shape)


def _dynamic_slice(op: ir.Operation, shape: Shape, *starts: Shape) -> Shape:
    _dynamic_box(op, integers(op, "slice_sizes"), shape, starts)
    return integers(op, "slice_sizes")


def _dynamic_update_slice(op: ir.Operation, shape: Shape, update: Shape, *starts: Shape) -> Shape:
    _dynamic_box(op, update, shape, starts)
    return shape


def _gather(op: ir.Operation, shape: Shape, indices: Shape) -> Shape:
    return _gathered(op, GatherDimensions.of(op), integers(op, "slice_sizes"), shape, indices)


def _scatter(op: ir.Operation, shape: Shape, indices: Shape, updates: Shape) -> Shape:
    numbers = GatherDimensions.of_scatter(op)
    kept = numbers.kept(len(shape))
    window = _axes(op, "update_window_dims", numbers.offset_dims, len(updates), len(kept))
    sizes = dict(zip(kept, pick(updates, window), strict=True))
    box = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
    merge(op, "the updates and the indices", updates, _gathered(op, numbers, box, shape, indices))
    return shape


def _sort(op: ir.Operation, *shapes: Shape) -> Shape:
    shape = merge(op, "the inputs' shapes", *shapes)
    require(op, -len(shape) <= integer(op, "dimension") < len(shape), "a dimension that its inputs have")
    return shape


def _top_k(op: ir.Operation, shape: Shape) -> Shape:
    _fits(op, "k", (integer(op, "k"),), shape[-1:])
    return (*shape[:-1], integer(op, "k"))


def _gathered(op: ir.Operation, numbers: GatherDimensions, sizes: Shape, shape: Shape, indices: Shape) -> Shape:
    vector, paired = numbers.index_vector_dim, numbers.start_indices_batching_dims
    dropped = _axes(op, "the dropped ones", numbers.collapsed_slice_dims + numbers.operand_batching_dims, len(shape))
    _axes(op, "start_index_map", numbers.start_index_map + numbers.operand_batching_dims, len(shape))
    _axes(op, "the batching ones", paired, len(indices))
    _fits(op, "the slice", sizes, shape)
    require(op, vector <= len(indices) and vector not in paired, "index_vector_dim to be a free dimension, or the rank")
    merge(op, "the index vector and start_index_map", [(*indices, 1)[vector]], [len(numbers.start_index_map)])
    merge(op, "batching sizes", pick(shape, numbers.operand_batching_dims), pick(indices, paired))
    result, kept = list(without(indices, [vector])), without(sizes, dropped)
    offsets = _axes(op, "offset_dims", numbers.offset_dims, len(result) + len(kept), len(kept))
    require(op, list(offsets) == sorted(offsets), "offset_dims in order")
    for axis, size in zip(offsets, kept, strict=True):
        result.insert(axis, size)
    require(op, set(pick(sizes, dropped)) <= ({0, 1} if 0 in result else {1}), "slices of size 1 in dropped dimensions")
    return tuple(result)


def _dimension_size(op: ir.Operation, shape: Shape) -> Shape:
    _axis(op, "dimension", shape)
    return ()


def _dot(op: ir.Operation, *shapes: Shape) -> Shape:
    numbers, parts = DotDimensions.of(op), []
    for side, shape in enumerate(shapes):
        _axes(op, "the batching and contracting ones", numbers[side] + numbers[2 + side], len(shape))
        parts.append([pick(shape, axes) for axes in numbers.split(side, len(shape))])
    batch, free, contracted = zip(*parts, strict=True)
    merge(op, "contracting sizes", *contracted)
    return (*merge(op, "batching sizes", *batch), *free[0], *free[1])


def _convolution(op: ir.Operation, image: Shape, kernel: Shape) -> Shape:
    numbers = ConvDimensions.of(op)
    require(op, len(image) == len(kernel) == len(numbers.input), f"operands of rank {len(numbers.input)}")
    (batch, *pixels, channels), (*_, inputs, outputs) = pick(image, numbers.input), pick(kernel, numbers.kernel)
    groups, batches = integer(op, "feature_group_count"), integer(op, "batch_group_count")
    require(op, min(groups, batches) == 1, "positive group counts, of which one is 1")
    for size, count in ((outputs, groups * batches), (batch, batches)):
        require(op, size == ir.DYNAMIC or ir.agree(size % count, 0), f"{size} to divide into {count} groups")
    merge(op, "input features", [channels], [inputs if inputs == ir.DYNAMIC else inputs * groups])
    require(op, len(integers(op, "window_reversal", pixels)) == len(pixels), "a reversal for each spatial dimension")
    sizes = (axis.output_size(size) for axis, size in zip(window_of(op), pixels, strict=True))
    return pick((batch if batch == ir.DYNAMIC else batch // batches, *sizes, outputs), inverse(numbers.output))


def _reduced_input(op: ir.Operation, shapes: Sequence[Shape]) -> Shape:
    count = len(op.results)
    valid = count and len(shapes) == 2 * count and not any(shapes[count:])
    require(op, valid, "an input and an initial value of rank 0 for each result")
    return merge(op, "the inputs' shapes", *shapes[:count])


def _reduce(op: ir.Operation, *shapes: Shape) -> Shape:
    shape = _reduced_input(op, shapes)
    return without(shape, _axes(op, "dimensions", integers(op, "dimensions"), len(shape)))


def _reduce_window(op: ir.Operation, *shapes: Shape) -> Shape:
    shape = _reduced_input(op, shapes)
    (sizes,) = _per_dimension(op, shape, "window_dimensions")
    require(op, all(ir.at_most(1, size) for size in sizes), "a window of positive sizes")
    return tuple(axis.output_size(size) for axis, size in zip(window_of(op), shape, strict=True))


def _batch_norm(op: ir.Operation, shape: Shape, *vectors: Shape) -> Shape:
    merge(op, "the numbers of features", [shape[_axis(op, "feature_index", shape)]], *vectors)
    return shape


_RULES: dict[str, Callable[..., Shape]] = {
    **dict.fromkeys(DYNAMIC_FORMS, lambda op, *_: op.results[0].shape),
    "constant": lambda op: op.value.type.shape,
    "bitcast_convert": _bitcast,
    **dict.fromkeys(("iota", "dynamic_iota"), _iota),
    **dict.fromkeys(("reshape", "dynamic_reshape"), _reshape),
    **dict.fromkeys(("broadcast_in_dim", "dynamic_broadcast_in_dim"), _broadcast),
    "transpose": _transpose,
    "reverse": _reverse,
    "concatenate": _concatenate,
    "slice": _slice,
    "pad": _pad,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "scatter": _scatter,
    "sort": _sort,
    "top_k": _top_k,
    "get_dimension_size": _dimension_size,
    **dict.fromkeys(("dot", "dot_general"), _dot),
    "convolution": _convolution,
    "reduce": _reduce,
    "reduce_window": _reduce_window,
    "batch_norm_inference": _batch_norm,
}
# These pass values on, whatever their types.
STRUCTURAL = frozenset(
    ["return", "while", "if", "case", "optimization_barrier", "tuple", "get_tuple_element", "custom_call", "composite"]
)


def is_elementwise(op: ir.Operation) -> bool:
    """Whether an `mhlo` or `stablehlo` op maps its operands element by element."""
    if op.name.partition(".")[0] not in ("mhlo", "stablehlo") or mnemonic(op) in STRUCTURAL:
        return False
    if mnemonic(op) == "bitcast_convert":
        return op.operands[0].shaped.rank == op.results[0].shaped.rank
    return mnemonic(op) not in _RULES


def result_shape(op: ir.Operation) -> Shape:
    """The shape of every result of an op that is not structural, from operands of known rank."""
    default = _implicit_broadcast if op.name.startswith("chlo.broadcast_") else _elementwise
    shape = _RULES.get(mnemonic(op), default)(op, *(value.shape for value in op.operands))
    require(op, all(size == ir.DYNAMIC or ir.at_most(0, size) for size in shape), "a result of no negative size")
    declared = (result.shape for result in op.results if isinstance(result.type, ir.ShapedType))
    return merge(op, "the shape that it gives and that of its result", shape, *declared)
