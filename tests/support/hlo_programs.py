"""Writes StableHLO programs, and draws random ones that use one op in all its generality."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays.geometry import WindowAxis
from qfuse.dialects.hlo.attributes import ConvDimensions, DotDimensions, GatherDimensions
from qfuse.dialects.hlo.shapes import inverse, pick, without

UI16, UI32 = ir.IntegerType(16, "ui"), ir.IntegerType(32, "ui")


class Value(NamedTuple):
    name: str
    type: ir.TensorType


class Program:
    """Collects the inputs and the ops of `@main`. A `usual` one has its channels last and one signed storage type."""

    def __init__(self, seed=0, usual=False):
        self.usual = usual
        self.rng = np.random.default_rng(seed)
        self.inputs, self._arguments, self._lines = [], [], []

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def sizes(self, count, low=1, high=4):
        return tuple(self.integer(low, high) for _ in range(count))

    def choice(self, *options):
        return options[self.integer(0, len(options) - 1)]

    def permutation(self, rank):
        return tuple(range(rank) if self.usual else self.rng.permutation(rank).tolist())

    def random(self, shape, element):
        if isinstance(element, ir.FloatType):
            return self.rng.standard_normal(shape).astype(element.dtype)
        low, high = element.limits
        return self.rng.integers(low, high, shape, element.dtype, endpoint=True)

    def given(self, array, element):
        self.inputs.append(np.asarray(array, element.dtype))
        self._arguments.append(Value(f"%in{len(self.inputs)}", ir.TensorType(np.shape(array), element)))
        return self._arguments[-1]

    def input(self, shape, element):
        return self.given(self.random(shape, element), element)

    def constant(self, array, element):
        return self.op("constant", [], np.shape(array), element, f"value = {stored(array, element)}")

    def weights(self, shape, element):
        return self.constant(self.random(shape, element), element)

    def op(self, name, operands, shape=None, element=None, attributes="", region=""):
        """The result has the shape and the element type of the first operand, unless others are given."""
        type = ir.TensorType(
            operands[0].type.shape if shape is None else tuple(shape), element or operands[0].type.element
        )
        result, signature = f"%v{len(self._lines)}", ir.FunctionType(tuple(each.type for each in operands), (type,))
        names = ", ".join(each.name for each in operands)
        self._lines.append(f'{result} = "stablehlo.{name}"({names}) {region} {{{attributes}}} : {signature}')
        return Value(result, type)

    def broadcast(self, value, shape, axes, element=None):
        return self.op("broadcast_in_dim", [value], shape, element, lists(broadcast_dimensions=axes))

    def reduce(self, value, init, axes, combiner, element=None):
        body = reducer(combiner, element or value.type.element)
        return self.op("reduce", [value, init], without(value.type.shape, axes), element, lists(dimensions=axes), body)

    def pool(self, value, init, window, combiner, element=None):
        sizes, strides, _, _, spreads, dilations = zip(*window, strict=True)
        attributes = lists(
            window_dimensions=sizes, window_strides=strides, base_dilations=spreads, window_dilations=dilations
        )
        shape = [axis.output_size(size) for axis, size in zip(window, value.type.shape, strict=True)]
        body = reducer(combiner, element or value.type.element)
        return self.op("reduce_window", [value, init], shape, element, f"{attributes}, {padding(window)}", body)

    def convolve(self, image, kernel, numbers, window, element, groups=1, batches=1, reversal=()):
        batch, *pixels, _ = pick(image.type.shape, numbers.input)
        sizes = [axis.output_size(size) for axis, size in zip(window, pixels, strict=True)]
        shape = pick((batch // batches, *sizes, kernel.type.shape[numbers.kernel[-1]]), inverse(numbers.output))
        _, strides, _, _, spreads, dilations = zip(*window, strict=True)
        attributes = [
            f"dimension_numbers = {numbers.attribute('stablehlo')}, {padding(window)}",
            lists(window_strides=strides, lhs_dilation=spreads, rhs_dilation=dilations),
            f"feature_group_count = {groups}, batch_group_count = {batches}",
            *([f"window_reversal = {ir.DenseArray(ir.I1, reversal)}"] if reversal else []),
        ]
        return self.op("convolution", [image, kernel], shape, element, ", ".join(attributes))

    def text(self, *results):
        arguments = ", ".join(f"{name}: {type}" for name, type in self._arguments)
        names, types = (", ".join(map(str, column)) for column in zip(*results, strict=True))
        lines = "\n  ".join([*self._lines, f"return {names} : {types}"])
        return f"func.func @main({arguments}) -> ({types}) {{\n  {lines}\n}}\n"


def stored(array, element):
    """MLIR keeps quantized constants in signless integers."""
    held = ir.IntegerType(element.storage.width) if isinstance(element, ir.QuantizedType) else element
    return ir.DenseElements.of(np.asarray(array, element.dtype).astype(held.dtype), held)


def lists(**attributes):
    return ", ".join(f"{name} = {ir.DenseArray(ir.I64, tuple(values))}" for name, values in attributes.items())


def padding(window):
    return f"padding = {ir.DenseElements.of([(axis.low, axis.high) for axis in window], ir.I64)}"


def reducer(combiner, element):
    type = ir.TensorType((), element)
    body = f"%c = stablehlo.{combiner} %a, %b : {type}\n stablehlo.return %c : {type}"
    return f"({{ ^bb0(%a: {type}, %b: {type}): {body} }})"


def random_window(p, sizes):
    """Some windows have padding that is negative, or that is all that they see."""
    windows = [
        WindowAxis(p.integer(1, 3), p.integer(1, 3), *p.sizes(2, -1, 2), p.choice(1, 1, 2), p.choice(1, 2))
        for _ in sizes
    ]
    return windows if all(map(WindowAxis.output_size, windows, sizes)) else random_window(p, sizes)


def draw_convolution(p, types):
    """`types(terms, kernel_axis, output_axis, channels)` gives the three element types."""
    rank, (groups, batches) = p.integer(3, 5), p.choice((1, 1), (1, 1), (2, 1), (3, 1), (1, 2))
    numbers = ConvDimensions(*(p.permutation(rank) for _ in range(3)))
    pixels, depth, channels = p.sizes(rank - 2, 3, 5), p.integer(1, 3), groups * batches * p.integer(1, 3)
    window = random_window(p, pixels)
    kernel = (*(axis.size for axis in window), depth, channels)
    input, weights, output = types(math.prod(kernel[:-1]), numbers.kernel[-1], numbers.output[-1], channels)
    image = p.input(pick((batches * p.integer(1, 2), *pixels, depth * groups), inverse(numbers.input)), input)
    kernel = p.choice(p.weights, p.input)(pick(kernel, inverse(numbers.kernel)), weights)
    return p.convolve(image, kernel, numbers, window, output, groups, batches, p.sizes(rank - 2, 0, 1))


def draw_dot(p, types):
    batch, summed = p.sizes(p.integer(0, 1)), p.sizes(p.integer(0, 2), 2)
    free = p.sizes(p.integer(0, 2)), p.sizes(p.integer(1, 2), 2)
    places = [p.permutation(len(batch + summed + own)) for own in free]
    first, second = len(batch), len(batch + summed)
    numbers = DotDimensions(*(each[:first] for each in places), *(each[first:second] for each in places))
    shapes = [pick(batch + summed + own, inverse(each)) for own, each in zip(free, places, strict=True)]
    kept = [numbers.split(side, len(shapes[side]))[1] for side in (0, 1)]
    shape = batch + pick(shapes[0], kept[0]) + pick(shapes[1], kept[1])
    *elements, output = types(math.prod(summed), kept[1][-1], len(shape) - 1, shape[-1])
    makers = p.choice((p.input, p.weights), (p.weights, p.input), (p.input, p.input))
    operands = [make(*each) for make, *each in zip(makers, shapes, elements, strict=True)]
    return p.op("dot_general", operands, shape, output, f"dot_dimension_numbers = {numbers.attribute('stablehlo')}")


def _sum_types(p):
    return lambda *_: p.choice([ir.F32] * 3, [ir.I8, ir.I8, ir.I32], [ir.UI8, ir.UI8, UI32], [ir.I32] * 3, [ir.I8] * 3)


def _operand(p, low=1):
    """It has often been through a transpose, which the lowering then moves."""
    element = p.choice(ir.F32, ir.I8, ir.UI8, ir.I32, UI16)
    value = p.input(p.sizes(p.integer(1, 4), low, 5), element)
    order = p.permutation(value.type.rank)
    return p.op("transpose", [value], pick(value.type.shape, order), None, lists(permutation=order))


def _axes(p, rank):
    return p.permutation(rank)[: p.integer(0, rank)]


def _reduction(p, value):
    """A combiner and its identity."""
    element = value.type.element
    low, high = getattr(element, "limits", (-np.inf, np.inf))
    combiner, identity = p.choice(("add", 0), ("multiply", 1), ("maximum", low), ("minimum", high))
    return combiner, p.choice(p.constant, p.given)(identity, element)


def _reduce(p):
    value = _operand(p, low=p.choice(0, 1, 1))
    combiner, init = _reduction(p, value)
    return p.reduce(value, init, sorted(_axes(p, value.type.rank)), combiner)


def _reduce_window(p):
    value = _operand(p, low=2)
    combiner, init = _reduction(p, value)
    return p.pool(value, init, random_window(p, value.type.shape), combiner)


def _pad(p):
    value = _operand(p)
    low, high, interior = (p.sizes(value.type.rank, least, 2) for least in (-2, -2, 0))
    shape = np.add(low, high) + value.type.shape + np.multiply(interior, np.subtract(value.type.shape, 1))
    high = (high - np.minimum(shape, 0)).tolist()
    attributes = lists(edge_padding_low=low, edge_padding_high=high, interior_padding=interior)
    fill = p.choice(p.weights, p.input)((), value.type.element)
    return p.op("pad", [value, fill], np.maximum(shape, 0).tolist(), None, attributes)


def _slice(p):
    value = _operand(p)
    starts = [p.integer(0, size - 1) for size in value.type.shape]
    limits = [p.integer(start + 1, size) for start, size in zip(starts, value.type.shape, strict=True)]
    strides = p.sizes(len(starts), 1, 3)
    attributes = lists(start_indices=starts, limit_indices=limits, strides=strides)
    return p.op("slice", [value], map(len, map(range, starts, limits, strides)), None, attributes)


def _reverse_and_concatenate(p):
    value = _operand(p)
    flipped = p.op("reverse", [value], attributes=lists(dimensions=_axes(p, value.type.rank)))
    axis, shape = p.integer(0, value.type.rank - 1), list(value.type.shape)
    shape[axis] = p.integer(0, 2)
    third = p.choice(p.weights, p.input)(shape, value.type.element)
    shape[axis] += 2 * value.type.shape[axis]
    return p.op("concatenate", [value, third, flipped], shape, None, f"dimension = {axis}")


def _broadcast(p):
    value = _operand(p)
    shape = [p.integer(1, 3) if size == 1 else size for size in value.type.shape] + [p.integer(1, 3)]
    order = p.permutation(len(shape))
    return p.broadcast(value, pick(shape, order), inverse(order)[:-1])


def _dynamic_slices(p):
    value, index = _operand(p), p.choice(ir.I32, ir.I64, ir.UI8)
    sizes = [p.integer(1, size) for size in value.type.shape]
    source, target = ([p.given(max(index.limits[0], p.integer(-2, 6)), index) for _ in sizes] for _ in range(2))
    box = p.op(
        "dynamic_slice", [p.input(value.type.shape, value.type.element), *source], sizes, None, lists(slice_sizes=sizes)
    )
    return p.op("dynamic_update_slice", [value, box, *target])


def _gather(p):
    value = _operand(p)
    shape, roles = value.type.shape, [p.choice("offset", "collapsed", "batching") for _ in value.type.shape]
    collapsed, batching = (
        tuple(axis for axis, each in enumerate(roles) if each == role) for role in ("collapsed", "batching")
    )
    sizes = [p.integer(1, size) if role == "offset" else 1 for size, role in zip(shape, roles, strict=True)]
    indexed = tuple(axis for axis in _axes(p, len(shape)) if axis not in batching)
    batch = [*pick(shape, batching), *p.sizes(p.integer(0, 2))]
    vector = p.integer(0, len(batch))
    implicit = len(indexed) == 1 and vector == len(batch) and p.choice(True, False)
    starts = p.rng.integers(-2, 7, batch if implicit else [*batch[:vector], len(indexed), *batch[vector:]])
    kept, result = without(sizes, collapsed + batching), list(batch)
    offsets = tuple(sorted(p.permutation(len(batch) + len(kept))[: len(kept)]))
    for axis, size in zip(offsets, kept, strict=True):
        result.insert(axis, size)
    paired = tuple(axis + (axis >= vector) for axis in range(len(batching)))
    numbers = GatherDimensions(offsets, collapsed, batching, paired, indexed, vector).attribute("stablehlo")
    operands = [value, p.given(starts, p.choice(ir.I32, ir.I64))]
    return p.op("gather", operands, result, None, f"dimension_numbers = {numbers}, {lists(slice_sizes=sizes)}")


def quantized(p, reach, storage=None, axis=None, count=1, centred=False):
    """A type whose values span about [-reach, reach]."""
    storage = storage or p.choice(ir.I8, ir.I8, ir.UI8, ir.I16)
    (low, high), count = storage.limits, 1 if axis is None else count
    scales = np.float32(2 * reach / (high - low) * p.rng.uniform(0.8, 1.3, count)).tolist()
    zero_points = (low + high + 1) // 2 + p.rng.integers(-20, 21, count) * (not centred)
    narrowed = (low + 1, high) if p.choice(True, False, False) and not p.usual else None
    return ir.QuantizedType(storage, ir.F32, tuple(scales), tuple(zero_points.tolist()), axis, narrowed)


def _quantized_sum_types(p):
    def types(terms, kernel_axis, output_axis, channels):
        storage, per_axis = ir.I8 if p.usual else p.choice(ir.I8, ir.I8, ir.UI8), p.choice(True, False)
        weights = quantized(p, 1, storage, kernel_axis if per_axis else None, channels, centred=storage == ir.I8)
        output_axis = output_axis if per_axis and p.choice(True, False) else None
        return (
            quantized(p, 1, storage),
            weights,
            quantized(p, 1.2 * math.sqrt(terms), storage if p.usual else None, output_axis, channels),
        )

    return types


def _quantized_elementwise(p, name, reach, arity=2):
    shape, storage = p.sizes(3, 2, 6), p.choice(ir.I8, ir.I8, ir.I8 if p.usual else ir.UI8, ir.I16)
    axis = p.choice(None, 2 if p.usual else p.integer(0, 2)) if name in ("add", "uniform_quantize") else None
    types = [quantized(p, each, storage, axis, shape[axis or 0]) for each in (*[1] * arity, reach)]
    return p.op(name, [p.input(shape, type) for type in types[:-1]], None, types[-1])


PLAIN = {
    "convolution": lambda p: draw_convolution(p, _sum_types(p)),
    "dot_general": lambda p: draw_dot(p, _sum_types(p)),
    "reduce": _reduce,
    "reduce_window": _reduce_window,
    "pad": _pad,
    "slice": _slice,
    "concatenate": _reverse_and_concatenate,
    "broadcast": _broadcast,
    "dynamic_slices": _dynamic_slices,
    "gather": _gather,
}
# Their scales are fitted so that few results saturate.
QUANTIZED = {
    "quantized_convolution": lambda p: draw_convolution(p, _quantized_sum_types(p)),
    "quantized_dot": lambda p: draw_dot(p, _quantized_sum_types(p)),
    "quantized_add": lambda p: _quantized_elementwise(p, "add", 2),
    "quantized_subtract": lambda p: _quantized_elementwise(p, "subtract", 2),
    "quantized_multiply": lambda p: _quantized_elementwise(p, "multiply", 1),
    "quantized_maximum": lambda p: _quantized_elementwise(p, "maximum", 1.2),
    "quantized_clamp": lambda p: _quantized_elementwise(p, "clamp", 1.2, arity=3),
    "quantized_tanh": lambda p: _quantized_elementwise(p, "tanh", 1, arity=1),
    "requantize": lambda p: _quantized_elementwise(p, "uniform_quantize", 1.2, arity=1),
}


def channels_first_network(p):
    """A quantized NCHW network of the layers that image models have. Its float input is quantized first."""

    def activation(reach):
        return quantized(p, reach, ir.I8)

    def layer(image, channels, size, reach, stride=1, groups=1):
        shape = (channels, image.type.shape[1] // groups, size, size)
        weights = quantized(p, 3 / math.sqrt(math.prod(shape[1:])), ir.I8, 0, channels, centred=True)
        scales = np.float32(np.multiply(weights.scales, image.type.element.scales)).tolist()
        total = ir.QuantizedType(ir.I32, ir.F32, tuple(scales), (0,) * channels, 1)
        window = [WindowAxis(size, stride, size // 2, size // 2)] * 2
        sums = p.convolve(image, p.weights(shape, weights), ConvDimensions.channels_first(), window, total, groups)
        bias = p.constant(p.rng.integers(-999, 999, channels), dataclasses.replace(total, axis=0))
        biased = p.op("add", [sums, p.broadcast(bias, sums.type.shape, [1], total)])
        return p.op("uniform_quantize", [biased], None, activation(reach))

    def relu(value):
        zero = p.constant(value.type.element.zero_points[0], value.type.element)
        return p.op("maximum", [value, p.broadcast(zero, value.type.shape, [])])

    image = p.op("uniform_quantize", [p.input((1, 3, 16, 16), ir.F32)], None, activation(3))
    stem = relu(layer(image, 16, 3, 6))
    lowest = p.constant(stem.type.element.limits[0], stem.type.element)
    pooled = p.pool(stem, lowest, [WindowAxis(1)] * 2 + [WindowAxis(3, 2, 1, 1)] * 2, "maximum")
    block = layer(relu(layer(pooled, 16, 3, 12, groups=16)), 16, 1, 16)
    joined = p.op("add", [pooled, block], None, activation(20))
    both = p.op("concatenate", [joined, relu(joined)], (1, 32, 8, 8), None, "dimension = 1")
    features = layer(both, 24, 3, 30, stride=2)
    wide = dataclasses.replace(features.type.element, storage=ir.I32, narrowed=None)
    total = p.reduce(features, p.constant(wide.zero_points[0], wide), [2, 3], "add", wide)
    return p.op("uniform_quantize", [total], None, activation(300))


def draw(kind, seed, usual=False):
    """The text of a program, its inputs, and the element type of its result."""
    program = Program(seed, usual)
    result = (PLAIN | QUANTIZED)[kind](program)
    return program.text(result), program.inputs, result.type.element
