"""A model's weights are read in place, packed once and shared, and layers that differ only in them share their code."""

import gc
import mmap
import pickle
import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import qfuse
from qfuse import system
from qfuse.api import cache
from qfuse.api.compiler import generate
from qfuse.api.loading import ModelFile
from qfuse.api.pipeline import Goal
from qfuse.backends.cpu.codegen import loops
from qfuse.backends.cpu.runtime import weights
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.frontends import files
from qfuse.frontends.options import ImportOptions
from qfuse.transforms.fusion import zero_points
from tests.support import tflite_builder
from tests.support.onnx_builder import Graph
from tests.support.running import assert_same, load, run_everywhere

RNG = np.random.default_rng(0)
TABLE = RNG.integers(-99, 99, (300, 128), np.int32)
MATRIX = RNG.integers(-128, 128, (128, 8192), np.int8)


def looked_up_and_multiplied():
    graph = Graph()
    rows = graph.Cast(graph.Gather(TABLE, graph.input(["batch"], np.int64)), to=3)
    return graph.bytes(graph.MatMulInteger(rows, MATRIX))


def check(model, count=1):
    np.testing.assert_array_equal(model(np.arange(count)), TABLE[:count] @ MATRIX)


def weights_of(instance):
    return [weight.data for weight in instance._executable.artifact.weights.values()]


def owner_of(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return array.obj if isinstance(array, memoryview) else array


@pytest.fixture
def all_is_large(monkeypatch, tmp_path):
    monkeypatch.setenv("QFUSE_CACHE", str(tmp_path))
    monkeypatch.setattr(files, "_MOST_IN_MEMORY", 0)
    monkeypatch.setattr(weights, "_MOST_COPIED", 0)


def test_a_large_tensor_is_a_view_of_the_file():
    file = ModelFile.read(looked_up_and_multiplied())
    constants = [op.results[0].constant for op in file.load(ImportOptions()).walk() if op.name == "mhlo.constant"]
    assert [owner_of(each) is file.data for each in constants if each.shape == TABLE.shape] == [True]


def packed_bytes(source, cpu):
    program, *_ = generate(ModelFile.read(source).load(ImportOptions()), jit_machine(cpu), Goal())
    return len(program.constants)


def two_layers(filter_of, dtype, **quantization):
    """A .tflite file with 2^17 weights in a convolution and as many in a dense layer."""
    graph = tflite_builder.Graph()
    x, hidden, y = (tflite_builder.Tensor(shape, dtype, **quantization) for shape in [(1, 2, 2, 128), (), ()])
    graph.add("CONV_2D", [graph.input(x), filter_of(graph, 256, 2, 2, 128), None], hidden, stride_w=1, stride_h=1)
    return graph.serialize([graph.add("FULLY_CONNECTED", [hidden, filter_of(graph, 128, 1024)], y)])


@pytest.mark.parametrize("cpu", ["znver3", "znver4"])
def test_bytes_with_a_zero_point_stay_bytes(monkeypatch, cpu):
    def filter_of(_, *shape):
        return tflite_builder.constant(RNG.integers(0, 256, shape), np.uint8, scale=2**-12, zero_point=119)

    monkeypatch.setattr(zero_points, "_MANY_WEIGHTS", 2**17)
    graph, weights = Graph(), RNG.integers(0, 256, (1024, 256), np.uint8)
    product = graph.bytes(graph.MatMulInteger(graph.input([3, 1024], np.uint8), weights, np.uint8(7), np.uint8(200)))
    for source, shape in (
        (two_layers(filter_of, np.uint8, scale=0.1, zero_point=99), (1, 2, 2, 128)),
        (product, (3, 1024)),
    ):
        (y,) = run_everywhere(source, [RNG.integers(0, 256, shape, np.uint8)], cpus=[cpu])
        assert len(np.unique(y)) > 9 and packed_bytes(source, cpu) < 1.4 * 2**18


def test_half_weights_of_a_tflite_file_are_not_widened_while_it_compiles(monkeypatch):
    def filter_of(graph, *shape):
        halves = tflite_builder.constant(RNG.normal(size=shape), np.float16)
        return graph.add("DEQUANTIZE", [halves], tflite_builder.Tensor((), np.float32))

    file, x = ModelFile.read(two_layers(filter_of, np.float32)), RNG.standard_normal((1, 2, 2, 128), np.float32)
    constants = [op.results[0].constant for op in file.load(ImportOptions()).walk() if op.name == "tfl.pseudo_const"]
    assert [owner_of(each) is file.data for each in constants] == [True, True]
    narrow = run_everywhere(file.data, [x], cpus=["host"])
    monkeypatch.setattr("qfuse.frontends.tflite.graph._MANY_WEIGHTS", 2**20)
    assert_same(narrow, [qfuse.interpret(file.data)(x)], "against folded weights")


def test_a_large_tensor_of_the_wrong_length_is_refused():
    graph = Graph()
    y = graph.Gather(TABLE, graph.input([1], np.int64))
    graph.initializers[0].raw_data += b"more"
    with pytest.raises(qfuse.Error, match=f"its data has {TABLE.nbytes + 4} bytes, and not the {TABLE.nbytes}"):
        qfuse.compile(graph.bytes(y))


def test_a_large_tensor_may_say_that_it_is_not_external():
    graph = Graph()
    y = graph.Gather(TABLE, graph.input([1], np.int64))
    graph.initializers[0].data_location = 0
    np.testing.assert_array_equal(qfuse.interpret(graph.bytes(y))(np.int64([7])), TABLE[7:8])


@pytest.mark.parametrize("length", [100, 9000, -9000, -1])
def test_a_file_that_is_cut_short_is_refused(length):
    with pytest.raises(qfuse.Error, match="damaged or cut short"):
        qfuse.compile(looked_up_and_multiplied()[:length])


def test_programs_share_their_weights():
    model = qfuse.compile(looked_up_and_multiplied(), input_shapes=[(1,)], target_cpu="znver4", cache=False)
    for count in (2, 4, 64):
        check(model, count)
    instances = [model._dispatcher.first, *model._dispatcher._instances.values()]
    held = {data.ctypes.data: data.size for instance in instances for data in weights_of(instance)}
    assert len(instances) == 4
    assert sum(held.values()) == TABLE.nbytes + MATRIX.nbytes


def test_a_large_model_outlives_its_file_and_its_entry_in_the_cache(all_is_large, tmp_path):
    (path := tmp_path / "model").write_bytes(looked_up_and_multiplied())
    qfuse.compile(path, input_shapes=[(1,)])
    model, (entry,) = qfuse.compile(path, input_shapes=[(1,)]), (tmp_path / "code").iterdir()
    assert isinstance(model._dispatcher.recipe.file.data, mmap.mmap)
    assert {len(owner_of(data)) for data in weights_of(model._dispatcher.first)} == {entry.stat().st_size}
    path.write_bytes(b"gone")
    entry.unlink()
    gc.collect()
    check(model), check(model, 5), check(pickle.loads(pickle.dumps(model)), 3)


def resident_bytes(array):
    """Those of the whole mapping that holds it."""
    found = re.findall(r"^(\w+)-(\w+) .*?^Rss: +(\d+)", Path("/proc/self/smaps").read_text(), re.MULTILINE | re.DOTALL)
    return next(int(size) * 1024 for start, end, size in found if int(start, 16) <= array.ctypes.data < int(end, 16))


@pytest.mark.parametrize("padding", range(4))
def test_a_table_that_is_also_a_layer_takes_memory_once(all_is_large, padding):
    graph, table = Graph(), RNG.standard_normal((1024, 64), np.float32)
    rows = graph.Gather(table, graph.input(["batch"], np.int64))
    y = graph.MatMul(rows, graph.Transpose(graph.initializers[0].name))
    proto = onnx.load_from_string(graph.bytes(y))
    # So that the table starts at each offset from a float's alignment.
    proto.producer_name = "p" * (padding + 1)
    for is_cached in (False, True):
        model = qfuse.compile(proto.SerializeToString())
        held = weights_of(model._dispatcher.first)
        mapped = [data for data in held if system.mapped_file_of(data)]
        assert [resident_bytes(data) for data in mapped] == [0] * (2 if is_cached else 1)
        assert [data.size for data in held] == [table.nbytes] * 2
        np.testing.assert_allclose(model(np.int64([0, 1023, 7])), table[[0, 1023, 7]] @ table.T, atol=1e-4)


def test_a_large_model_needs_no_temporary_folder(all_is_large, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    check(qfuse.compile(looked_up_and_multiplied()))


def test_damage_to_cached_weights_is_noticed(all_is_large, tmp_path):
    qfuse.compile(looked_up_and_multiplied())
    (entry,) = (tmp_path / "code").iterdir()
    whole = entry.read_bytes()
    assert cache.load(entry.stem)
    for place in (0, TABLE.nbytes + MATRIX.nbytes - 1):
        entry.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        assert cache.load(entry.stem) is None


def test_a_compile_leaves_the_garbage_collector_as_it_was():
    before = gc.get_threshold()
    qfuse.compile(looked_up_and_multiplied(), cache=False)
    with pytest.raises(qfuse.Error):
        qfuse.compile(looked_up_and_multiplied()[:100])
    assert gc.get_threshold() == before


def blocks(count, change=lambda block, constants: None, width=80):
    """Each is a product and a shift, then a division by a constant and a product with another."""
    graph, rng = Graph(), np.random.default_rng(1)
    x = graph.input([5, width], np.uint8)
    for block in range(count):
        constants = [rng.integers(-128, 128, (width, width), np.int8), *rng.integers(-9999, 9999, (3, width), np.int32)]
        constants[2] = np.abs(constants[2]) % 3 + 1
        change(block, constants)
        matrix, shift, divisor, factor = constants
        sums = graph.Add(graph.MatMulInteger(x, matrix), shift)
        x = graph.Cast(graph.Mul(graph.Div(sums, divisor), factor), to=2)
    return graph.bytes(x)


def test_repeated_layers_are_written_once(monkeypatch):
    written, write = [], loops.Loops.for_each_tile
    monkeypatch.setattr(loops.Loops, "for_each_tile", lambda *arguments: written.append(write(*arguments)))
    counts = []
    for count in (4, 12):
        generate(load(blocks(count)), jit_machine(), Goal())
        counts.append(len(written) - sum(counts))
    assert counts[0] == counts[1]


def _unused_inputs(constants):
    constants[0][8:24] = 0


def _equal_constants(constants):
    constants[3] = constants[1]


def _divisors_that_need_a_guard(constants):
    constants[2][::2] = 0


@pytest.mark.parametrize("change", [_unused_inputs, _equal_constants, _divisors_that_need_a_guard])
@pytest.mark.parametrize("width", [80, 5])
def test_a_layer_whose_values_change_its_code_gets_its_own(change, width):
    model = blocks(5, lambda block, constants: block % 2 and change(constants), width)
    (output,) = run_everywhere(model, [RNG.integers(0, 256, (5, width), np.uint8)], cpus=("host",))
    assert len(np.unique(output)) > 5
