"""Each generator at the edges of its tiles, with plans that the tests force."""

import functools
from dataclasses import replace

import numpy as np
import pytest

import qfuse
from qfuse.api import pipeline
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.backends.cpu.runtime.peak import peak_macs_per_second
from qfuse.backends.cpu.targets import TARGET_OF_CPU, TARGETS
from qfuse.dialects.kernel.parts import kernels_in
from tests.support.layers import BYTE_PRODUCTS, Layers, lowered_kernels
from tests.support.running import CPUS, assert_same, load, run_compiled, run_everywhere
from tests.support.tflite_builder import Graph, Tensor, constant

x86_only = pytest.mark.skipif(not jit_machine().is_x86, reason="plans for x86 run only there")


def force(monkeypatch, **fields):
    def observe(finished, module):
        for op in kernels_in(module) if finished.FLAG == "bufferize-kernels" else ():
            if Plan.of(op).dot:
                replace(Plan.of(op), **fields).attach(op)

    monkeypatch.setattr(pipeline, "lower", functools.partial(pipeline.lower, observe=observe))


def assert_exact(case, machine):
    for inputs in case.calls[:1] + case.calls[2:]:
        assert_same(
            run_compiled(load(case.model), inputs, machine), [qfuse.interpret(case.model)(*inputs)], machine.cpu
        )


def generators(model, cpu):
    return [Plan.of(op).generator for op in lowered_kernels(model, cpu) if op.inputs]


@pytest.mark.parametrize("cpu", [*CPUS, "skylake-avx512"])
@pytest.mark.parametrize("excess", [-1, 0, 1])
def test_contraction_one_under_at_and_one_over_its_tile(monkeypatch, cpu, excess):
    force(monkeypatch, rows=2, columns=3, blocks=2, channels_outer=excess != 0)
    layers = Layers(excess + 1)
    hidden = layers.conv(layers.input((1, 4 + excess, 6 + excess, 8 + excess)), 32 + excess, size=2, activation="RELU")
    assert_exact(layers.case([layers.conv(hidden, 32 + excess, size=2)]), jit_machine(cpu))


@pytest.mark.parametrize("target", TARGETS)
def test_every_target_with_extreme_weights_and_sizes_that_no_tile_divides(target):
    layers, options = Layers(4), dict(padding="SAME", stride_h=1, stride_w=1, dilation_h_factor=1, dilation_w_factor=1)
    x = layers.input((1, 3, 11, 17))
    for name, shape in (("CONV_2D", (65, 2, 2, 17)), ("DEPTHWISE_CONV_2D", (1, 3, 3, 65)), ("CONV_2D", (15, 1, 1, 65))):
        values = layers.rng.choice([-128, 127], shape)
        values[..., :2], values[1:3] = -128, 127
        x = layers.apply(name, [x, constant(values, np.int8, scale=0.01), None], **options)
    assert len(np.unique(layers.samples[x])) > 20
    assert_exact(layers.case([x]), jit_machine(next(cpu for cpu, each in TARGET_OF_CPU.items() if each.name == target)))


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("channels", "blocks", "columns"), [(3, 1, 9), (12, 1, 8), (21, 2, 5), (40, 2, 4), (48, 3, 3)])
def test_a_last_block_in_pieces(monkeypatch, cpu, channels, blocks, columns):
    force(monkeypatch, rows=1, columns=columns, blocks=blocks, pieces=True)
    layers = Layers(channels)
    # The first result is stored in blocks, the second is added to it, and the third is the model's output.
    first = layers.conv(layers.input((1, 10, 22, 3)), channels, size=2, stride=2, activation="RELU")
    second = layers.add("ADD", [first, layers.conv(first, channels)], first.shape, fused_activation_function="NONE")
    assert_exact(layers.case([layers.conv(second, channels, size=2)]), jit_machine(cpu))


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("size", "groups", "columns"), [(3, 2, 4), (2, 1, 5), (5, 4, 3), (3, 8, 11)])
def test_a_tile_that_slides_along_the_rows_of_its_window(monkeypatch, cpu, size, groups, columns):
    force(monkeypatch, rows=1, columns=columns, blocks=1, slides=size)
    layers = Layers(size)
    assert_exact(layers.case([layers.conv(layers.input((1, 4, 11, 32)), 32, size, groups=groups)]), jit_machine(cpu))


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize(
    ("groups", "depth", "width"),
    [(9, 4, 4), (3, 8, 8), (2, 5, 32), (5, 12, 12), (3, 24, 24), (19, 2, 1), (2, 3, 37), (3, 2, 151)],
)
def test_a_grouped_convolution_is_one_contraction(dtype, groups, depth, width):
    layers = Layers(groups, dtype)
    case = layers.case([layers.conv(layers.input((1, 4, 7, groups * depth)), groups * width, size=2, groups=groups)])
    assert generators(case.model, CPUS[0]) == ["contraction"]
    run_everywhere(case.model, case.calls[0])


@pytest.mark.parametrize("cpu", [*CPUS, "skylake-avx512"])
@pytest.mark.parametrize(("size", "stride", "excess"), [(3, 1, -1), (3, 2, 1), (5, 1, 0)])
def test_depthwise_one_under_at_and_one_over_its_tile(monkeypatch, cpu, size, stride, excess):
    force(monkeypatch, rows=2, columns=3)
    layers = Layers(size + stride)
    x = layers.input((2, (4 + excess) * stride, (6 + excess) * stride, 16 + excess))
    assert_exact(layers.case([layers.depthwise(x, size, stride)]), jit_machine(cpu))


@x86_only
@pytest.mark.parametrize("cpu", ["znver4", "cascadelake", "skylake-avx512", "alderlake", "haswell"])
def test_the_definitions_of_instructions_run_the_same_plans(cpu):
    layers = Layers(3)
    block = layers.residual_block(layers.input((1, 5, 6, 8)), 3)
    case = layers.case([layers.add("HARD_SWISH", [layers.conv(block, 20)], (1, 5, 6, 20))])
    assert_exact(case, replace(jit_machine(), target=TARGET_OF_CPU[cpu].emulated()))
    assert_exact(case, jit_machine(cpu))


def convolution_by(values, shape, zero_point):
    layers = Layers(5)
    x = layers.input(shape)
    x.zero_point = zero_point
    inputs = [x, constant(values, np.int8, scale=0.01), constant(np.zeros(len(values)), np.int32, scale=0.01 * x.scale)]
    options = dict(padding="SAME", stride_h=1, stride_w=1, dilation_h_factor=1, dilation_w_factor=1)
    return layers.case([layers.add("CONV_2D", inputs, (*shape[:3], len(values)), **options)])


@x86_only
@pytest.mark.parametrize(("shape", "size"), [((1, 16, 12, 32), 4), ((2, 11, 15, 40), 4), ((1, 2, 21, 33), 2)])
def test_winograd_on_whole_and_overlapping_tiles(shape, size):
    case = convolution_by(np.random.default_rng(0).integers(-128, 128, (35, 3, 3, shape[3])), shape, -128)
    assert [Plan.of(op).winograd for op in lowered_kernels(case.model, "haswell") if op.inputs] == [size]
    assert_exact(case, jit_machine("haswell"))
    assert_exact(case, jit_machine("x86-64"))


@x86_only
@pytest.mark.parametrize("threads", [2, 3])
def test_winograd_shared_among_threads(threads):
    layers, goal = Layers(6), pipeline.Goal(threads)
    x = layers.input((1, 22, 30, 48))
    # One scale for all channels leaves the epilogue without operands, so that the scratch is the only one.
    weights = constant(layers.rng.integers(-99, 100, (70, 3, 3, 48)), np.int8, scale=0.01)
    options = dict(padding="SAME", stride_h=1, stride_w=1, dilation_h_factor=1, dilation_w_factor=1)
    case = layers.case([layers.add("CONV_2D", [x, weights, None], (1, 22, 30, 70), **options)])
    (kernel,) = (op for op in lowered_kernels(case.model, "haswell", goal) if op.inputs)
    assert Plan.of(kernel).winograd and kernel.parent_op.name == "kernel.share"
    run_everywhere(case.model, case.calls[0], cpus=("haswell", "znver4"), goal=goal)


@x86_only
@pytest.mark.parametrize(("depth", "size"), [(112, 4), (128, 2)])
def test_winograd_takes_a_smaller_tile_where_sums_would_not_fit(depth, size):
    # With every weight and input at its extreme, 9 * depth * 128 * 255 passes 2^25 between these two depths.
    case = convolution_by(np.full((32, 3, 3, depth), -128), (1, 8, 8, depth), -128)
    assert [Plan.of(op).winograd for op in lowered_kernels(case.model, "haswell") if op.inputs] == [size]
    assert_exact(case, jit_machine("haswell"))


@pytest.mark.parametrize("cpu", CPUS)
def test_the_peak_of_every_dot_product_can_be_measured(cpu):
    machine = jit_machine(cpu)
    assert all(peak_macs_per_second(machine, dot) > 0 for dot in machine.target.dots)


def test_a_model_of_zero_weights_gives_its_bias():
    assert_exact(convolution_by(np.zeros((20, 1, 1, 9)), (1, 3, 3, 9), 5), jit_machine())


@pytest.mark.parametrize("zero_point", [0, 100, 255])
def test_weights_with_a_zero_point_stay_on_the_dot_product(zero_point):
    graph, options = Graph(), dict(padding="SAME", stride_h=1, stride_w=1, dilation_h_factor=1, dilation_w_factor=1)
    x = graph.input(Tensor((1, 5, 5, 20), np.uint8, 1.0, 128))
    for name, shape in (("CONV_2D", (20, 2, 2, 20)), ("DEPTHWISE_CONV_2D", (1, 3, 3, 20))):
        values = np.random.default_rng(0).choice([0, 255, *range(90, 110)], shape)
        inputs = [
            x,
            constant(values, np.uint8, scale=0.01, zero_point=zero_point),
            constant([7] * 20, np.int32, scale=0.01 * x.scale),
        ]
        x = graph.add(name, inputs, Tensor(x.shape, np.uint8, x.scale * 8, 128), **options)
    model, image = graph.serialize([x]), np.random.default_rng(0).integers(0, 256, x.shape).astype(np.uint8)
    assert generators(model, CPUS[0]) == ["contraction", "depthwise"]
    assert len(np.unique(run_everywhere(model, [image])[0])) > 20


def matrix_product(element, rows, depth, columns, transposed):
    total = "f32" if element == "f32" else "i32"
    lhs, out = f"tensor<2x{rows}x{depth}x{element}>", f"tensor<2x{rows}x{columns}x{total}>"
    rhs = f"tensor<2x{columns}x{depth}x{element}>" if transposed else f"tensor<2x{depth}x{columns}x{element}>"
    body = "%p = arith.mulf %x, %y : f32 \n %s = arith.addf %z, %p : f32"
    if element == "i8":
        body = """%zero_point = arith.constant 100 : i32
        %u = arith.extsi %x : i8 to i32
        %w = arith.extui %y : i8 to i32
        %v = arith.subi %u, %zero_point : i32
        %p = arith.muli %v, %w : i32
        %s = arith.addi %z, %p : i32"""
    return f"""func.func @main(%a: {lhs}, %b: {rhs}, %c: {out}) -> {out} {{
      %0 = linalg.generic {{indexing_maps = [affine_map<(b, m, n, k) -> (b, m, k)>,
             affine_map<(b, m, n, k) -> (b, {"n, k" if transposed else "k, n"})>,
             affine_map<(b, m, n, k) -> (b, m, n)>],
           iterator_types = ["parallel", "parallel", "parallel", "reduction"]}}
           ins(%a, %b : {lhs}, {rhs}) outs(%c : {out}) {{
      ^bb0(%x: {element}, %y: {element}, %z: {total}):
        {body}
        linalg.yield %s : {total}
      }} -> {out}
      return %0 : {out}
    }}"""


@pytest.mark.parametrize("element", ["i8", "f32"])
@pytest.mark.parametrize("sizes", [(7, 9, 33, False), (1, 8, 15, True)])
def test_product_of_two_variables(element, sizes):
    text, rng = matrix_product(element, *sizes), np.random.default_rng(0)
    inputs = [rng.integers(-128, 128, spec.shape).astype(spec.dtype) for spec in qfuse.interpret(text.encode()).inputs]
    assert generators(text, CPUS[0]) == ["contraction"]
    run_everywhere(text, inputs)


def test_one_input_feeds_a_padded_convolution_and_a_product_of_two_variables():
    layers = Layers()
    x, matrix = layers.input((1, 6, 2, 48)), layers.input((1, 6, 48, 31))
    case = layers.case([layers.conv(x, 8, 3), layers.add("BATCH_MATMUL", [x, matrix], (1, 6, 2, 31))])
    run_everywhere(case.model, case.calls[0])


@pytest.mark.parametrize("length", [1, 3, 4, 15, 16, 17, 61])
def test_rows_of_any_length_reduce(length):
    layers = Layers(length)
    x = layers.input((3, length))
    case = layers.case([layers.add("MEAN", [x, constant([1], np.int32)], (3,), keep_dims=False)])
    run_everywhere(case.model, case.calls[0], cpus=CPUS[::2])


@pytest.mark.parametrize("index", ["(c floordiv 8) * 8 + (c floordiv 24) * 8", "(c floordiv 6) * 3", "(c mod 5) * 8"])
def test_inputs_that_depend_on_the_channel_in_any_way(index):
    rng = np.random.default_rng(0)
    lhs, rhs, out = "tensor<5x160xi8>", "tensor<96x8xi8>", "tensor<5x96xi32>"
    text = f"""func.func @main(%x: {lhs}, %start: {out}) -> {out} {{
      %w = arith.constant dense<{rng.integers(-128, 128, (96, 8)).tolist()}> : {rhs}
      %y = linalg.generic {{indexing_maps = [affine_map<(m, c, k) -> (m, {index} + k)>, affine_map<(m, c, k) -> (c, k)>,
             affine_map<(m, c, k) -> (m, c)>], iterator_types = ["parallel", "parallel", "reduction"]}}
           ins(%x, %w : {lhs}, {rhs}) outs(%start : {out}) {{
      {BYTE_PRODUCTS}
      }} -> {out}
      return %y : {out}
    }}"""
    run_everywhere(text, [rng.integers(-128, 128, (5, 160)).astype(np.int8), np.ones((5, 96), np.int32)])
