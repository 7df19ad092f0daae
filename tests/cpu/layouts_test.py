"""What moves data between layers: concatenations, slices, pools, shuffles, and the reshapes of 1-D networks."""

import itertools

import numpy as np
import pytest

import qfuse
from qfuse.backends.cpu.runtime.machine import jit_machine
from tests.support.layers import Layers, lowered_kernels
from tests.support.running import CPUS, assert_same, load, run_compiled, run_everywhere
from tests.support.tflite_builder import Graph, Tensor, constant

VALID = dict(padding="VALID", stride_h=1, stride_w=1, dilation_h_factor=1, dilation_w_factor=1)


def numbers(values):
    return constant(values, np.int32)


def reshape(layers, x, shape):
    return layers.add("RESHAPE", [x, numbers(shape)], shape, like=x)


def run(layers, output):
    case = layers.case([output])
    assert len(np.unique(run_everywhere(case.model, case.calls[0])[0])) > 10
    return lowered_kernels(case.model, CPUS[0])


@pytest.mark.parametrize(("widths", "blocked"), [((32, 16), True), ((16, 16, 21), True), ((21, 16), False)])
def test_a_concatenation_stays_in_blocks_if_its_parts_start_at_them(widths, blocked):
    layers = Layers(1)
    x = layers.input((1, 5, 9, 7))
    first = layers.conv(x, widths[0])
    options = dict(VALID, fused_activation_function="NONE")
    weights = [layers.weights(x, (width, 1, 1, 7), 0) for width in widths[1:]]
    parts = [first, *(layers.apply("CONV_2D", [x, *each], like=first, **options) for each in weights)]
    joined = layers.add("CONCATENATION", parts, (1, 5, 9, sum(widths)), like=first, axis=3)
    kernels = run(layers, layers.depthwise(joined))
    assert (len(kernels[-1].inputs[0].shape) == 5) == blocked


@pytest.mark.parametrize(("start", "size", "blocked"), [(16, 19, True), (0, 48, True), (5, 16, False)])
def test_a_slice_stays_in_blocks_if_it_starts_at_one(start, size, blocked):
    layers = Layers(2)
    x = layers.conv(layers.input((1, 7, 9, 5)), 48)
    part = layers.add("SLICE", [x, numbers([0, 1, 2, start]), numbers([1, 5, 6, size])], (1, 5, 6, size), like=x)
    kernels = run(layers, layers.conv(part, 9))
    assert (len(kernels[-1].inputs[0].shape) == 5) == blocked


@pytest.mark.parametrize("channels", [2, 3, 7, 17, 24, 36, 70])
def test_few_channels_are_laid_end_to_end(channels):
    layers = Layers(channels)
    x = layers.input((1, 5, 13, channels))
    factors = constant(layers.rng.integers(-127, 128, channels), np.int8, scale=0.01)
    scaled = layers.add("MUL", [x, factors], x.shape, fused_activation_function="NONE")
    pairs = reshape(layers, scaled, (1, 5, 13 * channels, 1))
    both = layers.add("CONCATENATION", [pairs, pairs], (1, 5, 13 * channels, 2), like=scaled, axis=3)
    run(layers, layers.add("TRANSPOSE", [both, numbers([0, 2, 3, 1])], (1, 13 * channels, 2, 5), like=scaled))


@pytest.mark.parametrize(("channels", "stride"), [(81, 1), (87, 1), (93, 2), (98, 1), (24, 2), (3, 2)])
def test_a_maximum_of_bytes_fills_whole_registers(channels, stride):
    layers = Layers(channels)
    x = layers.input((1, 3, 23, channels))
    options = dict(padding="SAME", stride_h=1, stride_w=stride, filter_height=2, filter_width=3)
    case = layers.case([layers.apply("MAX_POOL_2D", [x], like=x, fused_activation_function="NONE", **options)])
    run_everywhere(case.model, case.calls[0], cpus=(*CPUS, "cascadelake") if len(CPUS) > 1 else CPUS)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(("height", "width"), [(1, 2), (3, 3), (2, 3), (9, 14), (8, 16), (3, 43)])
def test_an_average_pool_rounds_every_sum_as_a_division_does(dtype, height, width):
    cells, least = height * width, np.iinfo(dtype).min
    sums = np.arange(255 * cells + 1)
    # Each channel holds one sum, spread evenly over the cells of a window. The image has room for two windows.
    window = (sums + np.arange(cells)[:, None]) // cells + least
    image = np.tile(window.reshape(1, height, width, -1), (1, 2, 1, 1)).astype(dtype)
    graph = Graph()
    x = graph.input(Tensor(image.shape, dtype, 0.1, least + 77))
    options = dict(padding="VALID", stride_h=height, stride_w=1, filter_height=height, filter_width=width)
    y = graph.add("AVERAGE_POOL_2D", [x], Tensor((1, 2, 1, len(sums)), dtype, 0.1, least + 77), **options)
    totals = sums + least * cells
    expected = np.sign(totals) * ((np.abs(totals) + cells // 2) // cells)
    (actual,) = run_everywhere(graph.serialize([y]), [image], cpus=CPUS[:1])
    np.testing.assert_array_equal(actual[0, 1, 0], expected)


def convolve_1d(layers, x, channels, size):
    batch, length, depth = x.shape
    image = reshape(layers, x, (batch, 1, length, depth))
    inputs = [image, *layers.weights(image, (channels, 1, size, depth), 0)]
    y = layers.apply("CONV_2D", inputs, fused_activation_function="NONE", **VALID)
    return reshape(layers, y, (batch, length - size + 1, channels))


def test_a_dilated_1d_block_is_one_kernel_for_each_convolution():
    layers = Layers(4)
    x = convolve_1d(layers, layers.input((1, 41, 3)), 20, 1)
    for dilation in (2, 4):
        extra = -41 % dilation
        block, amounts = numbers([dilation]), numbers([[2 * dilation, extra]])
        y = convolve_1d(layers, layers.apply("SPACE_TO_BATCH_ND", [x, block, amounts], like=x), 20, 3)
        y = layers.add("BATCH_TO_SPACE_ND", [y, block, numbers([[0, extra]])], x.shape, like=y)
        x = layers.add("ADD", [x, y], x.shape, fused_activation_function="NONE")
    assert [bool(op.inputs) for op in run(layers, x)][-3:] == [True] * 3


@pytest.mark.parametrize(("crop", "merged"), [(0, True), (1, True), (3, False)])
def test_moves_to_and_from_the_batch_become_a_dilation_unless_they_crop_the_image(crop, merged):
    layers = Layers(5)
    x, block = layers.input((2, 8, 11, 6)), numbers([2, 3])
    spread = layers.apply("SPACE_TO_BATCH_ND", [x, block, numbers([[2, 2], [3, 4]])], like=x)
    inputs = [spread, *layers.weights(spread, (1, 3, 3, 6), 3)]
    y = layers.apply("DEPTHWISE_CONV_2D", inputs, fused_activation_function="NONE", **VALID)
    kernels = run(layers, layers.apply("BATCH_TO_SPACE_ND", [y, block, numbers([[crop, 0], [0, 1]])], like=y))
    assert [op.bounds[0] for op in kernels if op.inputs] == [2 if merged else 12]


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_one_tensor_suits_a_plain_a_grouped_and_a_depthwise_reader(dtype, hidden, order):
    layers = Layers(1, dtype)
    x = layers.conv(layers.input((1, 4, 9, 5)), 48) if hidden else layers.input((1, 4, 9, 48))
    readers = (lambda: layers.conv(x, 32, 3), lambda: layers.conv(x, 32, groups=4), lambda: layers.depthwise(x))
    case = layers.case([readers[index]() for index in order])
    inputs, machine = case.calls[0], jit_machine(CPUS[order[0] % len(CPUS)])
    assert_same(run_compiled(load(case.model), inputs, machine), qfuse.interpret(case.model)(*inputs), machine.cpu)
