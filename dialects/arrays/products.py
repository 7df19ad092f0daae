"""Matrix products and convolutions."""

import itertools
from collections.abc import Collection, Hashable, Sequence

from qfuse import ir
from qfuse.dialects.arrays import indexing, movement, reductions
from qfuse.dialects.arrays.geometry import Window, output_sizes
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import ConvDimensions, DotDimensions, dense
from qfuse.dialects.shaped import broadcast_shapes


def matmul(a: Tensor, b: Tensor, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """`numpy.matmul`."""
    if a.rank > 1 and b.rank > 2:
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2]) or b.shape[:-2]
        a, b = (each.broadcast_to([*batch, *each.shape[-2:]]) for each in (a, b))
    batching = tuple(range(a.rank - 2)) if b.rank > 2 else ()
    left, right = a.axis(-2 if transpose_a else -1), b.axis(-1 if transpose_b or b.rank == 1 else -2)
    if not ir.agree(a.shape[left], b.shape[right]):
        raise a.error(f"cannot multiply matrices of shapes {list(a.shape)} and {list(b.shape)}")
    shape = [*movement.replaced(a.shape, left), *movement.replaced(b.shape, right)[len(batching) :]]
    numbers = DotDimensions(batching, batching, (left,), (right,)).attribute()
    type = a.typed(shape, a.like(b).element)
    return a.emit(mhlo.DotGeneralOp(a.value, b.value, type, dot_dimension_numbers=numbers))


def einsum(operands: Sequence[Tensor], labels: Sequence[Sequence[Hashable]], wanted: Sequence[Hashable]) -> Tensor:
    """Sums over the axes whose labels are not wanted, two operands at a time. An axis of size 1 broadcasts."""
    sizes: dict[Hashable, int] = {}
    for x, own in zip(operands, labels, strict=True):
        for label, size in zip(x.counted(own, x.rank, "subscripts"), x.shape, strict=True):
            sizes[label] = size if sizes.get(label, 1) == 1 else sizes[label]

    def simplified(x: Tensor, own: Sequence[Hashable], needed: Collection[Hashable]) -> tuple[Tensor, list[Hashable]]:
        """With each label once, and none that only it has."""
        x, distinct = x.broadcast_to([sizes[label] for label in own]), list(dict.fromkeys(own))
        if len(distinct) < len(own):
            shape = [sizes[label] for label in distinct]
            x = indexing.elements_at(x, [movement.iota(x, shape, distinct.index(each), ir.I32) for each in own], shape)
        summed = [axis for axis, label in enumerate(distinct) if label not in needed]
        return reductions.total(x, summed, False), [label for label in distinct if label in needed]

    a, left = simplified(operands[0], labels[0], {*wanted, *itertools.chain(*labels[1:])})
    for position in range(1, len(operands)):
        later = {*wanted, *itertools.chain(*labels[position + 1 :])}
        b, right = simplified(a.like(operands[position]), labels[position], {*later, *left})
        batching, summed = ([each for each in left if each in right and (each in later) == kept] for kept in (1, 0))
        numbers = DotDimensions(
            *(tuple(map(side.index, each)) for each in (batching, summed) for side in (left, right))
        )
        left = batching + [each for each in left + right if each not in batching + summed]
        type = a.typed([sizes[label] for label in left])
        a = a.emit(mhlo.DotGeneralOp(a.value, b.value, type, dot_dimension_numbers=numbers.attribute()))
    if sorted(map(str, left)) != sorted(map(str, wanted)):
        raise a.error("each subscript of its result must be that of an input, and be there once")
    return a.transpose(list(map(left.index, wanted)))


def convolution_op(
    x: ir.Value, w: ir.Value, type: ir.Type, window: Window, layout: ConvDimensions, groups: int, batch_groups: int = 1
) -> mhlo.ConvolutionOp:
    return mhlo.ConvolutionOp(
        x,
        w,
        type,
        dimension_numbers=layout.attribute(),
        window_strides=dense([axis.stride for axis in window]),
        padding=dense([(axis.low, axis.high) for axis in window]),
        lhs_dilation=dense([axis.base_dilation for axis in window]),
        rhs_dilation=dense([axis.dilation for axis in window]),
        feature_group_count=groups,
        batch_group_count=batch_groups,
    )


def convolved_shape(x: Tensor, w: Tensor, window: Window, layout: ConvDimensions, groups: int) -> list[int]:
    mismatch = x.error(f"cannot convolve {list(x.shape)} with weights of {list(w.shape)} in {groups} group(s)")
    if not 2 < x.rank == w.rank == len(layout.input):
        raise mismatch
    batch, *image, channels = (x.shape[axis] for axis in layout.input)
    inputs, outputs = (w.shape[axis] for axis in layout.kernel[-2:])
    if groups < 1 or not ir.agree(channels, inputs * groups) or outputs % groups:
        raise mismatch
    sizes = [batch, *output_sizes(window, image, x.builder.location), outputs]
    return [size for _, size in sorted(zip(layout.output, sizes, strict=True))]


def convolve(x: Tensor, w: Tensor, window: Window, layout: ConvDimensions, groups: int) -> Tensor:
    type = x.typed(convolved_shape(x, w, window, layout, groups), x.like(w).element)
    return x.emit(convolution_op(x.value, w.value, type, window, layout, groups))


def convolve_transposed(
    x: Tensor, w: Tensor, window: Window, layout: ConvDimensions, groups: int, extra: Sequence[int]
) -> Tensor:
    """The gradient of a convolution by `window`. `extra` lengthens each axis of the result at its end."""
    x.counted(extra, len(window), "output paddings")
    spread = [
        axis._replace(
            stride=1, base_dilation=axis.stride, low=axis.span - 1 - axis.low, high=axis.span - 1 - axis.high + more
        )
        for axis, more in zip(window, extra, strict=True)
    ]
    return convolve(x, movement.reverse(w, layout.kernel[:-2]), spread, layout, groups)
