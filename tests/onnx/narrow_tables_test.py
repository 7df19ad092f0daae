"""A table that a model widens before a lookup stays as it is stored."""

import numpy as np
import pytest
from onnx import TensorProto

import qfuse
from tests.support.onnx_builder import Graph
from tests.support.running import run_everywhere

ROWS, WIDTH, BLOCK = 700, 120, 24
RNG = np.random.default_rng(0)


def dequantized(dtype, sides, entry_bytes=1, **attributes):
    def build(graph):
        stored, zeros = (RNG.integers(0, 256, shape).astype(dtype) for shape in ((ROWS, WIDTH), sides))
        scales = np.asarray(RNG.uniform(0.1, 2, sides), np.float32)
        table = graph.DequantizeLinear(stored, scales, zeros, **attributes)
        if "block_size" in attributes:
            zeros, scales = (each.repeat(attributes["block_size"], 1)[:, :WIDTH] for each in (zeros, scales))
        elif attributes.get("axis") == 0:
            zeros, scales = zeros[:, None], scales[:, None]
        return table, (stored.astype(np.float32) - zeros) * scales, entry_bytes

    return build


def halves(graph):
    stored = RNG.standard_normal((ROWS, WIDTH)).astype(np.float16)
    return graph.Cast(stored, to=TensorProto.FLOAT), stored.astype(np.float32), 2


def transposed(graph):
    stored = RNG.integers(-128, 128, (WIDTH, ROWS), np.int8)
    return graph.Transpose(graph.DequantizeLinear(stored, np.float32(0.3))), stored.T * np.float32(0.3), 1


def scaled_twice(graph):
    table, values, _ = dequantized(np.int8, ())(graph)
    return graph.Mul(table, np.float32(1.7)), values * np.float32(1.7), 4


TABLES = {
    "tensor": dequantized(np.int8, ()),
    "unsigned": dequantized(np.uint8, ()),
    "rows": dequantized(np.uint8, (ROWS,), axis=0),
    "columns": dequantized(np.int8, (WIDTH,), axis=1),
    "blocks": dequantized(np.uint8, (ROWS, WIDTH // BLOCK), axis=1, block_size=BLOCK),
    "uneven_blocks": dequantized(np.int8, (ROWS, 4), 4, axis=1, block_size=32),
    "halves": halves,
    "transposed": transposed,
    "scaled_twice": scaled_twice,
}


def weight_bytes(model):
    return sum(weight.data.size for weight in model._dispatcher.first._executable.artifact.weights.values())


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("kind", TABLES)
def test_a_lookup_widens_only_what_it_finds(kind, axis):
    graph = Graph()
    table, values, entry_bytes = TABLES[kind](graph)
    source = graph.bytes(graph.Gather(table, graph.input(["count"], np.int64), axis=axis))
    size, model = values.shape[axis], qfuse.compile(source)
    indices = np.int64([0, size - 1, -1, -size, 23, 24, 77])
    np.testing.assert_array_equal(model(indices), values.take(indices, axis))
    np.testing.assert_array_equal(run_everywhere(source, [indices])[0], values.take(indices, axis))
    assert weight_bytes(model) == values.size * entry_bytes
    with pytest.raises(qfuse.Error, match="out of"):
        model(np.int64([size]))


@pytest.mark.parametrize("kind", ["tensor", "rows", "blocks"])
def test_a_table_that_is_also_a_layer_stays_narrow_in_both(kind):
    graph = Graph()
    table, values, _ = TABLES[kind](graph)
    logits = graph.MatMul(graph.Gather(table, graph.input(["count"], np.int64)), graph.Transpose(table))
    model, indices = qfuse.compile(graph.bytes(logits)), np.int64([ROWS - 1, 3])
    expected = values[indices].astype(np.float64) @ values.T
    np.testing.assert_allclose(model(indices), expected, atol=1e-5 * np.abs(expected).max())
    assert weight_bytes(model) < 3 * values.size


@pytest.mark.parametrize("kind", ["rows", "scaled_twice"])
def test_two_lookups_share_a_table(kind):
    graph = Graph()
    table, values, entry_bytes = TABLES[kind](graph)
    first, second = (graph.Gather(table, graph.input([2], np.int64)) for _ in range(2))
    model = qfuse.compile(graph.bytes(graph.Concat(first, second, axis=0)))
    np.testing.assert_array_equal(model(np.int64([9, 0]), np.int64([ROWS - 1, 9])), values[[9, 0, ROWS - 1, 9]])
    assert weight_bytes(model) == values.size * entry_bytes


def test_a_stablehlo_gather_widens_only_what_it_finds():
    stored, indices = RNG.integers(-128, 128, (ROWS, WIDTH), np.int8), np.int32([[5], [ROWS + 9], [-4]])
    narrow, wide = (f"tensor<{ROWS}x{WIDTH}x{element}>" for element in ("i8", "f32"))
    model = qfuse.compile(
        f"""
      func.func @main(%indices: tensor<3x1xi32>) -> tensor<3x{WIDTH}xf32> {{
        %stored = stablehlo.constant dense<"0x{stored.tobytes().hex()}"> : {narrow}
        %table = stablehlo.convert %stored : ({narrow}) -> {wide}
        %rows = "stablehlo.gather"(%table, %indices) {{
          dimension_numbers = #stablehlo.gather<
            offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>,
          slice_sizes = array<i64: 1, {WIDTH}>
        }} : ({wide}, tensor<3x1xi32>) -> tensor<3x{WIDTH}xf32>
        return %rows : tensor<3x{WIDTH}xf32>
      }}""".encode()
    )
    np.testing.assert_array_equal(model(indices), stored[[5, ROWS - 1, 0]])
    assert weight_bytes(model) == stored.size
