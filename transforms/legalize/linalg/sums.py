"""Tells a convolution, a pool, a matrix product and a plain reduction apart, by how their loops index the operands."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arrays import products
from qfuse.dialects.arrays.geometry import WindowAxis
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import ConvDimensions, dense, integers, mnemonic
from qfuse.dialects.hlo.trace import combining, repeated_constant
from qfuse.dialects.linalg.structure import Reduction
from qfuse.transforms.legalize.linalg.nests import Nest, Traced
from qfuse.transforms.legalize.linalg.scalars import COUNTERPARTS

_IDEMPOTENT = (mhlo.MaximumOp, mhlo.MinimumOp, mhlo.AndOp, mhlo.OrOp)


def fold(nest: Nest, reduction: Reduction, init: Tensor, kept: Sequence[int]) -> Tensor:
    """`init` and the result have an axis for each loop that is `kept`."""
    combine = COUNTERPARTS[mnemonic(reduction.combiner)]
    start, given = _neutral(combine, init.element), _splat(init.value)
    start = given if given is not None and combine in _IDEMPOTENT else start
    factors = reduction.factors if init.is_float else None
    found = factors and (_convolution(nest, *factors, kept) or _product(nest, *factors, kept))
    found = found or _pool(nest, reduction.term, kept, combine, start) or _reduce(nest, reduction, kept, combine, start)
    return nest.over(found, kept) if given == start else nest.over(found, kept).apply(combine, init)


def _neutral(combine: Any, element: ir.Type) -> Any:
    low, high = element.limits if isinstance(element, ir.IntegerType) else (-math.inf, math.inf)
    return {mhlo.MultiplyOp: 1, mhlo.MaximumOp: low, mhlo.MinimumOp: high, mhlo.AndOp: -1 if low else high}.get(
        combine, 0
    )


def _splat(value: ir.Value) -> Any:
    return None if (array := repeated_constant(value)) is None or array.size != 1 else array.item()


def _reduce(nest: Nest, reduction: Reduction, kept: Sequence[int], combine: Any, start: float) -> Traced:
    own = nest[reduction.term].loops
    # With loops in the order that they came in, an operand needs no transpose.
    loops = [*own, *(loop for loop in nest.bounds if loop not in (*own, *kept))]
    x, left = nest.over(nest[reduction.term], loops), tuple(loop for loop in loops if loop in kept)
    axes, body = [axis for axis, loop in enumerate(loops) if loop not in kept], combining(x.builder, combine, x.element)
    type = x.typed([nest.bounds[loop] for loop in left])
    return Traced(
        x.emit(mhlo.ReduceOp([x.value, x.like(start).value], [type], dimensions=dense(axes), body=body)), left
    )


def _product(nest: Nest, first: ir.Value, second: ir.Value, kept: Sequence[int]) -> Traced | None:
    (x, own), (weights, theirs) = nest[first], nest[second]
    if set(own) == set(theirs) >= set(kept) or not set(nest.bounds) <= {*kept, *(set(own) & set(theirs))}:
        return None
    # Weights for a batch of 1 are plain weights.
    theirs = tuple(loop for loop in theirs if not (loop in own and loop in kept and nest.bounds[loop] == 1))
    weights, loops = weights.reshape([nest.bounds[loop] for loop in theirs]), [n for n in kept if n in own + theirs]
    return Traced(products.einsum([x, weights], [own, theirs], loops), tuple(loops))


def _source(nest: Nest, value: ir.Value) -> tuple[ir.Value, Sequence[ir.AffineExpr]] | None:
    """The operand that this is an element of, perhaps widened, and its indices."""
    read = nest.reads.get(value.owner.operand if isinstance(value.owner, arith.ExtfOp) else value)
    return (read[0], read[1].results) if read else None


def _window(nest: Nest, index: ir.AffineExpr, kept: Sequence[int]) -> tuple[int, int, WindowAxis] | None:
    """If the index is `pixel * stride + tap * dilation`: the two loops, and the window."""
    pixels, taps = ([loop for loop in index.dimensions if (loop in kept) == side] for side in (True, False))
    if not index.is_linear or index.constant or (len(pixels), len(taps)) != (1, 1):
        return None
    stride, dilation = (index.evaluate([int(n == loop) for n in range(len(nest.bounds))]) for loop in pixels + taps)
    axis = WindowAxis(nest.bounds[taps[0]], stride, dilation=dilation)
    return (pixels[0], taps[0], axis) if min(stride, dilation) > 0 else None


def _unpadded(
    nest: Nest, image: ir.Value, fill: float, windows: Mapping[int, tuple[int, int, WindowAxis]]
) -> tuple[Tensor, list[WindowAxis]]:
    """The window along each of these axes, which takes over the padding of the image."""
    op, pads = image.owner, [(0, 0)] * len(image.shape)
    if isinstance(op, mhlo.PadOp) and _splat(op.padding_value) == fill and not any(integers(op, "interior_padding")):
        amounts = list(zip(integers(op, "edge_padding_low"), integers(op, "edge_padding_high"), strict=True))
        if all(axis in windows or pair == (0, 0) for axis, pair in enumerate(amounts)):
            image, pads = op.operand, amounts
    # TOSA cuts off the rows that no window reaches.
    if isinstance(op := image.owner, mhlo.SliceOp) and {*integers(op, "start_indices")} == {0}:
        cut = [axis for axis, size in enumerate(image.shape) if size != op.operand.shape[axis]]
        if {*integers(op, "strides")} == {1} and all(axis in windows and pads[axis][1] == 0 for axis in cut):
            image = op.operand
    found = []
    for axis, (pixel, _, window) in windows.items():
        window, size = window._replace(low=pads[axis][0], high=pads[axis][1]), image.shape[axis]
        if window.output_size(size) != nest.bounds[pixel]:
            window = window._replace(high=(nest.bounds[pixel] - 1) * window.stride + window.span - window.low - size)
        found.append(window)
    return Tensor(nest.builder, image), found


def _pool(nest: Nest, term: ir.Value, kept: Sequence[int], combine: Any, start: float) -> Traced | None:
    image, indices = _source(nest, term) or (term, [])
    windows = {axis: found for axis, index in enumerate(indices) if (found := _window(nest, index, kept))}
    loops = [windows[axis][0] if axis in windows else index.dimension for axis, index in enumerate(indices)]
    if not windows or not _are_all(nest, [*loops, *(tap for _, tap, _ in windows.values())]) or {*loops} != {*kept}:
        return None
    x, moving = _unpadded(nest, image, start, windows)
    x, by_axis = x.to(term.type), dict(zip(windows, moving, strict=True))
    whole, order = [by_axis.get(axis, WindowAxis(1)) for axis in range(x.rank)], tuple(loop or 0 for loop in loops)
    op = mhlo.ReduceWindowOp(
        [x.value, x.like(start).value],
        [x.typed([nest.bounds[loop] for loop in order])],
        window_dimensions=dense([axis.size for axis in whole]),
        window_strides=dense([axis.stride for axis in whole]),
        window_dilations=dense([axis.dilation for axis in whole]),
        padding=dense([(axis.low, axis.high) for axis in whole]),
        body=combining(x.builder, combine, x.element),
    )
    return Traced(x.emit(op), order)


def _are_all(nest: Nest, loops: Sequence[int | None]) -> bool:
    return len(loops) == len(nest.bounds) and set(loops) == set(nest.bounds)


def _convolution(nest: Nest, first: ir.Value, second: ir.Value, kept: Sequence[int]) -> Traced | None:
    image, indices = _source(nest, first) or (first, [])
    pixels = [loop for loop in kept if loop not in nest[second].loops]
    windows = {
        axis: found
        for axis, index in enumerate(indices)
        if (found := _window(nest, index, kept)) and found[0] in pixels
    }
    if not windows:
        return None
    weights, theirs = nest[second]
    pixels, taps = [pixel for pixel, _, _ in windows.values()], [tap for _, tap, _ in windows.values()]
    plain = {index.dimension: axis for axis, index in enumerate(indices) if index.dimension is not None}
    batch, groups = ([loop for loop in kept if loop in plain and (loop in theirs) == side] for side in (False, True))
    outputs = [loop for loop in kept if loop in theirs and loop not in plain]
    inputs = [loop for loop in theirs if loop not in (*kept, *taps)]
    channels = [axis for axis in range(len(indices)) if axis not in (*windows, *map(plain.get, batch))]
    depth, count = (math.prod(nest.bounds[loop] for loop in loops) for loops in (inputs, groups))
    if len(plain) + len(windows) == len(indices) and {*plain} == {*batch, *groups, *inputs}:
        channels = [plain[loop] for loop in groups + inputs]
    elif (len(channels), len(outputs), len(groups)) == (1, 1, 0) and len(inputs) < 2:
        # The groups have no loop of their own, so an output's position tells which channels it reads.
        count, dims = image.shape[channels[0]] // depth, ir.dims(len(nest.bounds))
        size, rest = divmod(nest.bounds[outputs[0]], count)
        if rest or indices[channels[0]] != dims[outputs[0]] // size * depth + (dims[inputs[0]] if inputs else 0):
            return None
    else:
        return None
    if not _are_all(nest, [*batch, *pixels, *groups, *outputs, *inputs, *taps]) or not {*taps} <= {*theirs}:
        return None
    x, window = _unpadded(nest, image, 0, windows)
    x, image_axes = _merged(x.to(first.type), [[plain[loop] for loop in batch], *zip(windows), channels])
    kernel = [list(map(theirs.index, loops)) for loops in (*zip(taps), inputs, groups + outputs)]
    weights, kernel_axes = _merged(weights, kernel)
    loops = [*batch, *pixels, *groups, *outputs]
    if len(batch) == len(groups + outputs) == 1:
        layout = ConvDimensions(image_axes, kernel_axes, tuple(map(kept.index, loops)))
        return Traced(products.convolve(x, weights, window, layout, count), tuple(kept))
    y = products.convolve(x, weights, window, ConvDimensions(image_axes, kernel_axes, tuple(range(x.rank))), count)
    return Traced(y.reshape([nest.bounds[loop] for loop in loops]), tuple(loops))


def _merged(x: Tensor, groups: Sequence[Sequence[int]]) -> tuple[Tensor, tuple[int, ...]]:
    """With one axis for each group of its axes, and where those lie."""
    order = [axis for group in groups for axis in group]
    if all(len(group) == 1 for group in groups):
        return x, tuple(order)
    shape = [math.prod(x.shape[axis] for axis in group) for group in groups]
    return x.transpose(order).reshape(shape), tuple(range(len(groups)))
