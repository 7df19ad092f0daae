"""The weights of a float product stay as narrow as the model stores them, and give what their wide values do."""

import numpy as np
import onnx
import pytest

import qfuse
from qfuse.api.compiler import generate
from qfuse.api.pipeline import Goal
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.dialects.kernel.parts import kernels_in
from tests.support import packed_weights
from tests.support.onnx_builder import Graph
from tests.support.running import CPUS, assert_same, load, run_compiled, run_everywhere, run_free

EVERYWHERE = (*CPUS, "cortex-a72", "cortex-m55", "cortex-m4", "cortex-m0")
RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def scales(*shape):
    return RNG.uniform(0.01, 0.1, shape).astype(np.float32)


def integers(dtype, *shape):
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)


def check(model, x, expected, bytes_a_weight, count, cpus=("host",)):
    """It is one fast kernel, whose constants take about so many bytes for each of `count` weights."""
    for cpu in cpus:
        assert_same(run_compiled(load(model, [x]), [x], jit_machine(cpu)), [expected.astype(np.float32)], cpu)
    program, *_ = generate(module := load(model, [x]), jit_machine(), Goal())
    assert "contraction" in [Plan.of(op).generator for op in kernels_in(module)]
    assert 0.95 < len(program.constants) / (bytes_a_weight * count) < 1.3


@pytest.mark.parametrize("rows", [1, 13])
@pytest.mark.parametrize(
    "dtype, zero_point, axis, size",
    [
        (np.int8, 0, 1, 1),
        (np.int8, -3, None, 1),
        (np.uint8, 128, 1, 1),
        (np.uint8, "each", 1, 1),
        (np.int16, "each", 1, 2),
        # Scales for each input would take as much room as wide weights.
        (np.int8, 0, 0, 4),
    ],
)
def test_dequantized_weights(dtype, zero_point, axis, size, rows):
    graph, x, stored = Graph(), floats(rows, 200), integers(dtype, 200, 197)
    shape = () if axis is None else (stored.shape[axis],)
    scale, zero = scales(*shape), integers(dtype, *shape) if zero_point == "each" else np.full(shape, zero_point, dtype)
    y = graph.MatMul(graph.input(x.shape), graph.DequantizeLinear(stored, scale, zero, axis=axis or 0))
    real = (stored - zero.reshape(-1, *[1] * (axis == 0)).astype(float)) * scale.reshape(-1, *[1] * (axis == 0))
    check(
        graph.bytes(y), x, x @ real, size, stored.size, EVERYWHERE if zero_point == "each" and size == 1 else ["host"]
    )


@pytest.mark.parametrize("group", [1, 2])
def test_a_convolution_with_a_bias(group):
    x, stored, scale, bias = floats(1, 64, 5, 6), integers(np.int8, 128, 64 // group, 3, 3), scales(128), floats(128)

    def model(weights):
        graph = Graph()
        return graph.bytes(
            graph.Relu(graph.Conv(graph.input(x.shape), weights(graph), bias, pads=[1] * 4, group=group))
        )

    expected = qfuse.interpret(model(lambda _: stored * scale[:, None, None, None]))(x)
    check(model(lambda graph: graph.DequantizeLinear(stored, scale, axis=0)), x, expected, 1, stored.size)


@pytest.mark.parametrize("dtype, zero_point", [(np.int8, 0), (np.uint8, 130), (np.uint8, "each")])
def test_no_pass_copies_the_weights_of_an_integer_product(dtype, zero_point):
    graph, x, stored = Graph(), integers(np.uint8, 3, 256), integers(dtype, 256, 160)
    zero = integers(dtype, 160) if zero_point == "each" else dtype(zero_point)
    model = graph.bytes(graph.MatMulInteger(graph.input(x.shape, np.uint8), stored, np.uint8(0), zero))
    assert_same(run_everywhere(model, [x], ["host"]), [x @ (stored.astype(np.int32) - zero)], "by the definition")
    generate(module := load(model), jit_machine(), Goal())
    constants = [value.constant for op in module.walk() for value in op.results if value.constant is not None]
    largest = max(constants, key=np.size)
    # A zero point for each channel is taken off once.
    assert np.shares_memory(largest, np.frombuffer(model, np.uint8)) == (zero_point != "each")


def test_a_result_that_is_read_in_another_order():
    graph, x, stored, scale = Graph(), floats(2, 7, 256), integers(np.int8, 256, 128), scales(128)
    y = graph.MatMul(graph.input(x.shape), graph.DequantizeLinear(stored, scale, axis=1))
    y = graph.Relu(graph.Transpose(y, perm=[0, 2, 1]))
    check(graph.bytes(y), x, np.maximum(x @ (stored * scale), 0).swapaxes(1, 2), 1, stored.size)


def test_weights_with_another_use_are_widened_once_and_not_in_each_call():
    graph, x, stored = Graph(), floats(192, 192), integers(np.int8, 192, 192)
    input, weights = graph.input(x.shape), graph.DequantizeLinear(stored, np.float32(0.5))
    model = graph.bytes(graph.Add(graph.MatMul(input, weights), graph.Mul(input, weights)))
    check(model, x, (x @ stored + x * stored) / 2, 1 + 4, stored.size)


def test_half_floats():
    x, stored = floats(5, 256), floats(256, 130).astype(np.float16)
    text = f"""func.func @main(%x: tensor<5x256xf32>) -> tensor<5x130xf32> {{
      %h = stablehlo.constant dense<"0x{stored.tobytes().hex()}"> : tensor<256x130xf16>
      %w = stablehlo.convert %h : (tensor<256x130xf16>) -> tensor<256x130xf32>
      %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<5x256xf32>, tensor<256x130xf32>) -> tensor<5x130xf32>
      return %y : tensor<5x130xf32>
    }}"""  # noqa: E501
    check(text, x, x @ stored.astype(float), 2 if jit_machine().target.has_halves else 4, stored.size, EVERYWHERE)


@pytest.mark.parametrize("last, size", [(0.5, 2), (0.1, 4), (1e5, 4)])
def test_wide_weights_are_narrowed_only_if_each_is_a_half(last, size):
    graph, x, weights = Graph(), floats(5, 256), floats(256, 144).astype(np.float16).astype(np.float32)
    weights[-1, -1], size = last, size if jit_machine().target.has_halves else 4
    check(graph.bytes(graph.MatMul(graph.input(x.shape), weights)), x, x @ weights.astype(float), size, weights.size)


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize(
    "bits, depth, block, zeros",
    [(4, 256, 32, None), (4, 250, 16, "packed"), (4, 384, 128, "float"), (8, 256, 32, "packed"), (2, 256, 64, None)],
)
def test_matmul_n_bits(bits, depth, block, zeros, rows):
    x, (model, real) = floats(rows, depth), packed_weights.matmul_n_bits(["rows", depth], 140, bits, block, zeros)
    size = max(bits, 4) / 8 + (4 + 4 * bool(zeros)) / block
    check(
        model, x, x @ real[:-1] + real[-1], size, real.size, EVERYWHERE if zeros == "packed" and bits == 4 else ["host"]
    )


def test_blocks_through_every_pass_with_free_sizes_and_two_threads():
    model, _ = packed_weights.matmul_n_bits(["batch", "length", 256], 132, 4, 32, "packed")
    run_free(model, [[floats(2, 3, 256)], [floats(1, 1, 256)], [floats(3, 29, 256)]], goal=Goal(threads=2))


def rounded_to_bytes(x, block):
    blocks = np.pad(x, [(0, 0), (0, -x.shape[1] % block)]).reshape(len(x), -1, block)
    scale = np.abs(blocks).max(2, keepdims=True) / np.float32(127)
    return (np.round(blocks / np.where(scale, scale, 1)) * scale.astype(float)).reshape(len(x), -1)[:, : x.shape[1]]


@pytest.mark.parametrize(
    "bits, depth, block, zeros, cpus",
    [
        (4, 256, 32, None, (*EVERYWHERE, "cortex-a76", "neoverse-v1", "sapphirerapids")),
        (4, 250, 16, "packed", ("host", "haswell", "cortex-a76", "cortex-m4")),
        (8, 384, 128, None, ("host", "haswell")),
        (8, 256, 32, "packed", ("host",)),
        (2, 256, 16, "packed", ("host", "haswell")),
    ],
)
def test_matmul_n_bits_sums_bytes_where_it_may(bits, depth, block, zeros, cpus):
    model, real = packed_weights.matmul_n_bits(["rows", depth], 140, bits, block, zeros, accuracy_level=4)
    x = floats(13, depth)
    x[1, :block], x[2] = 0, -1
    expected = (rounded_to_bytes(x, block) @ real[:-1] + real[-1]).astype(np.float32)
    for cpu in cpus:
        assert_same(run_compiled(module := load(model, [x]), [x], jit_machine(cpu)), [expected], cpu)
        assert "blockwise" in [Plan.of(op).generator for op in kernels_in(module)]
    program, *_ = generate(load(model, [x]), jit_machine(), Goal())
    assert len(program.constants) < 1.3 * real.size * (bits / 8 + 8 / block)


def test_sums_of_bytes_depend_on_no_other_row_and_spread_nan():
    model, _ = packed_weights.matmul_n_bits(["batch", "length", 256], 132, 4, 32, "packed", accuracy_level=4)
    x = floats(3, 41, 256)
    run_free(model, [[x[:2, :3].copy()], [x]], goal=Goal(threads=2))
    x[1, 5, 7], compiled = np.nan, qfuse.compile(model)
    whole = compiled(x)
    assert np.argwhere(np.isnan(whole).any(2)).tolist() == [[1, 5]] and np.isnan(whole[1, 5]).all()
    assert_same([compiled(x[2:, 8:9])], [whole[2:, 8:9]], "alone", tolerance=0)


def test_products_of_one_tensor_round_it_once():
    graph, options = Graph(), {"K": 256, "N": 128, "block_size": 32, "accuracy_level": 4, "domain": "com.microsoft"}
    x = graph.input([3, 256])
    model = graph.bytes(
        *(graph.MatMulNBits(x, integers(np.uint8, 128, 8, 16), scales(128, 8), **options) for _ in "qk")
    )
    generate(module := load(model), jit_machine(), Goal())
    assert [Plan.of(op).generator for op in kernels_in(module)] == ["general"] * 2 + ["blockwise"] * 2


@pytest.mark.parametrize("type", [onnx.TensorProto.INT4, onnx.TensorProto.UINT4])
@pytest.mark.parametrize("depth, width, size", [(256, 144, 0.75), (250, 144, 4), (64, 16, 4)])
def test_nibbles_behind_dequantize(type, depth, width, size):
    graph, x, count = Graph(), floats(3, depth), -(-depth // 32)
    (stored, values), (zero, zeros) = (packed_weights.nibbles(graph, type, rows, width) for rows in (depth, count))
    scale = scales(count, width)
    y = graph.MatMul(graph.input(x.shape), graph.DequantizeLinear(stored, scale, zero, axis=0, block_size=32))
    real = (values - zeros.repeat(32, 0)[:depth]) * scale.repeat(32, 0)[:depth]
    check(graph.bytes(y), x, x @ real, size, real.size)


@pytest.mark.parametrize("case", packed_weights.GATHERS)
def test_gather_block_quantized(case):
    model, real, axis = packed_weights.gather(*case)
    size = real.shape[axis]
    indices = np.int64([[0, size - 1, -size], [size, 5, -size - 1]])
    expected = np.take(np.concatenate([real, 0 * real], axis), [[0, size - 1, 0], [size, 5, size]], axis)
    assert_same(run_everywhere(model, [indices], cpus=["host"]), [expected.astype(np.float32)], "by the definition")


@pytest.mark.parametrize(
    "change, message",
    [
        ({"K": 60}, "cannot multiply"),
        ({"N": 9}, "cannot reshape"),
        ({"block_size": 24}, "power of 2"),
        ({"bits": 3}, "bits"),
    ],
)
def test_attributes_that_do_not_fit_are_refused(change, message):
    model, _ = packed_weights.matmul_n_bits([1, 64], 8, 4, 32, None, **change)
    with pytest.raises(qfuse.Error, match=message):
        qfuse.compile(model)
