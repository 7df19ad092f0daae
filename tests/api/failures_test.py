"""A bug of ours says that it is one, and a tiny model cannot ask for all the memory there is."""

import tracemalloc

import numpy as np
import pytest

import qfuse
from qfuse.api import pipeline
from qfuse.api.loading import ModelFile
from qfuse.backends.cpu.host import program
from qfuse.backends.interpreter.evaluator import Evaluator
from qfuse.dialects.arrays import products
from qfuse.frontends.options import ImportOptions
from qfuse.tools.cli.main import main
from qfuse.transforms.bufferize.passes_gen import AssignArena
from tests.support import tflite_builder as tflite
from tests.support.onnx_builder import Graph


def product():
    graph = Graph()
    return graph.bytes(graph.MatMul(graph.input(["length", 2]), np.ones((2, 2), np.float32)))


def raising(error):
    def broken(*_, **__):
        raise error

    return broken


@pytest.mark.parametrize(
    ("owner", "name", "place"),
    [(products, "matmul", "MatMul node"), (AssignArena, "run", "the pass assign-arena"), (program, "emit_program", "")],
)
def test_an_exception_in_any_stage_is_internal(monkeypatch, owner, name, place):
    monkeypatch.setattr(owner, name, raising(cause := ValueError("oops")))
    with pytest.raises(qfuse.InternalError, match=f"^internal error: .*{place}.*ValueError: oops") as caught:
        qfuse.compile(product(), cache=False)
    assert caught.value.__cause__ is cause and not isinstance(caught.value, qfuse.Error)


def test_an_exception_in_the_interpreter_is_internal(monkeypatch):
    model = qfuse.interpret(product())
    monkeypatch.setattr(Evaluator, "apply", raising(KeyError("oops")))
    with pytest.raises(qfuse.InternalError, match="KeyError"):
        model(np.ones((1, 2), np.float32))


def test_invalid_ir_after_a_pass_is_internal(monkeypatch):
    monkeypatch.setattr(AssignArena, "run", lambda _, function: function.body.block.add_argument(qfuse.ir.I32))
    with pytest.raises(qfuse.InternalError, match="left invalid IR"):
        qfuse.compile(product(), cache=False)


def test_a_bug_does_not_become_a_compile_for_each_shape(monkeypatch):
    monkeypatch.setattr(qfuse.ir.FreeSize, "factored", raising(TypeError("oops")))
    with pytest.raises(qfuse.InternalError, match="oops"):
        qfuse.compile(product(), cache=False)


def test_the_command_line_labels_a_bug(monkeypatch, tmp_path, capsys):
    (path := tmp_path / "model.onnx").write_bytes(product())
    monkeypatch.setattr(products, "matmul", raising(IndexError("oops")))
    assert main(["inspect", str(path)]) == 70
    assert "qfuse: internal error: " in capsys.readouterr().err


def test_a_lack_of_memory_is_an_ordinary_error(monkeypatch):
    monkeypatch.setattr(program, "emit_program", raising(MemoryError()))
    with pytest.raises(qfuse.Error, match="not enough memory"):
        qfuse.compile(product(), cache=False)


PAIR, HUGE = np.float32([1, 2]), 2**29
HUGE_CONSTANTS = {
    "tiled": lambda g, x: g.Tile(PAIR, [HUGE]),
    "expanded": lambda g, x: g.Expand(PAIR, [HUGE, 2]),
    "outer sum": lambda g, x: g.Add(np.arange(2**15, dtype=np.float32)[:, None], np.arange(2**15, dtype=np.float32)),
    "weights": lambda g, x: g.MatMul(x, g.ConstantOfShape([1, HUGE])),
    "dequantized": lambda g, x: g.DequantizeLinear(g.Expand(np.int8(1), [2 * HUGE]), np.float32(2)),
    "padded": lambda g, x: g.Pad(PAIR, [HUGE, HUGE]),
    "padded with its edge": lambda g, x: g.Pad(PAIR, [HUGE, HUGE], mode="edge"),
    "pooled": lambda g, x: g.AveragePool(g.Expand(x, [1, 1, HUGE]), kernel_shape=[2]),
    "scales": lambda g, x: g.QuantizeLinear(g.Expand(x, [HUGE]), g.Expand(np.float32(2), [HUGE]), axis=0),
}


def assert_refused_in_little_memory(data):
    tracemalloc.start()
    try:
        with pytest.raises(qfuse.Error, match="over the limit"):
            qfuse.compile(data, cache=False)
        assert tracemalloc.get_traced_memory()[1] < 2**27
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", HUGE_CONSTANTS)
def test_a_huge_constant_is_refused_before_it_is_made(name):
    graph = Graph()
    x = graph.input([1])
    largest = graph.ReduceMax(graph.CastLike(HUGE_CONSTANTS[name](graph, x), x))
    assert_refused_in_little_memory(graph.bytes(graph.Add(x, largest)))


def test_a_huge_resize_makes_no_table():
    graph = Graph()
    data = graph.bytes(graph.Add(graph.input([1]), graph.ReduceMax(graph.Resize(PAIR, "", "", [HUGE]))))
    module = ModelFile.read(data).load(ImportOptions())
    pipeline.spell_out(module)
    constants = [value.constant for op in module.walk() for value in op.results if value.constant is not None]
    assert sum(qfuse.ir.compact(array).nbytes for array in constants) < 1000


def test_a_padded_constant_of_a_tflite_is_not_made_either():
    graph, floats = tflite.Graph(), lambda *shape: tflite.Tensor(shape, np.float32)
    amounts, axes = tflite.constant([[HUGE, HUGE]], np.int32), tflite.constant([0], np.int32)
    padded = graph.add("PAD", [tflite.constant(PAIR), amounts], floats(2 * HUGE + 2))
    total = graph.add("SUM", [padded, axes], floats())
    assert_refused_in_little_memory(graph.serialize([graph.add("ADD", [graph.input(floats(1)), total], floats(1))]))
