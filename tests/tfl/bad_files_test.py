"""A bad or unsupported file ends quickly in an error that names the cause."""

import contextlib
import io
import math
import tracemalloc
import zipfile

import numpy as np
import pytest

import qfuse
from qfuse.frontends.lookalikes import describe
from tests.support import tflite_programs as programs
from tests.support import tflite_recipes as recipes
from tests.support.running import CPUS, load, run_everywhere
from tests.support.tflite_builder import Graph, Tensor, constant, serialize
from tests.support.tflite_programs import floats
from tests.support.tflite_random import patterns


def one_op(name, inputs, output=None, **options):
    graph = Graph([tensor for tensor in inputs if tensor and tensor.data is None])
    return graph.serialize([graph.add(name, inputs, output or floats(), **options)])


def ints(*values):
    return constant(values, np.int32)


def test_all_that_is_unsupported_is_listed_at_once():
    graph = Graph([floats(2), Tensor((2,), "STRING"), Tensor((2,), np.int64)])
    x, text, wide = graph.inputs
    for name in ("SKIP_GRAM", "FlexErf", "edgetpu-custom-op", "MyOp"):
        graph.add(name, [x], floats())
    graph.add("RESHAPE", [text], Tensor((), "STRING"))
    graph.add("TANH", [wide], Tensor((), np.int64))
    with pytest.raises(qfuse.Error) as caught:
        qfuse.interpret(graph.serialize([graph.add("ADD", [x, x], floats(), fused_activation_function="SIGN_BIT")]))
    for cause in (
        "SKIP_GRAM",
        "Flex operator 'FlexErf'",
        "Edge TPU",
        "'MyOp'",
        "STRING tensors",
        "TANH on int64",
        "SIGN_BIT",
    ):
        assert cause in str(caught.value)


def test_what_micro_computes_otherwise_is_refused_by_name():
    with pytest.raises(qfuse.Error, match="MUL on uint8 with reference='tflm'"):
        qfuse.interpret(recipes.one_op("MUL", "uint8", 0).model, reference="tflm")


def _cycle():
    graph, first, second = Graph(), floats(2), floats(2)
    graph.add("NEG", [second], first)
    return graph.serialize([graph.add("NEG", [first], second)])


def _calls_itself():
    graph = Graph()
    graph.add("IF", [constant([True])], [], then_subgraph_index=0, else_subgraph_index=0)
    return graph.serialize([])


def _doubling_calls():
    """Each subgraph calls the next twice, so that the last would be built 2^30 times."""
    graphs = [Graph() for _ in range(31)]
    for index, graph in enumerate(graphs[:-1], 1):
        graph.add("IF", [constant([True])], [], then_subgraph_index=index, else_subgraph_index=index)
    return serialize(graphs)


def sparse(shape, levels):
    return Tensor(shape, np.float32, data=np.ones(2, np.float32), sparsity=((0, 1), None, levels))


IMAGE, STRIDES = floats(1, 4, 4, 2), dict(padding="SAME", stride_h=1, stride_w=1)
FILTER = constant(np.ones((1, 3, 3, 2)), np.float32)
BAD = {
    "positive and finite": one_op("RELU", [Tensor((2,), np.int8, math.nan)]),
    "must be positive": one_op("RELU", [Tensor((2,), np.int8, 0.0)]),
    "zero point lies outside": one_op("RELU", [Tensor((2,), np.int8, 1.0, 200)]),
    "3 scales do not fit": one_op("RELU", [Tensor((2,), np.int8, [1.0] * 3)]),
    "needs one scale": one_op("RELU", [Tensor((2,), np.int8, [1.0] * 2)], Tensor((2,), np.int8, 1.0)),
    "cannot mix": one_op("ADD", [floats(2), Tensor((2,), np.int32)]),
    "rank 9": one_op("NEG", [floats(*[1] * 9)]),
    r"between 0 and 2\^31": one_op("NEG", [floats(2**20, 2**20)]),
    "empty shape": one_op("NEG", [floats(2, 0)]),
    "8 bytes of data do not fill": one_op("NEG", [Tensor((3,), np.float32, data=np.ones(2, np.float32))]),
    "do not broadcast": one_op("ADD", [floats(2), floats(3)]),
    "cannot have 1 inputs": one_op("ADD", [floats(2)]),
    "lacks its input 0": one_op("ADD", [None, floats(2)]),
    "lacks the option 'padding'": one_op("CONV_2D", [IMAGE, FILTER]),
    "positive filter size, stride": one_op("CONV_2D", [IMAGE, FILTER], **STRIDES | dict(stride_h=0)),
    "does not fit 3 input channels": one_op("CONV_2D", [floats(1, 4, 4, 3), FILTER], **STRIDES),
    "bias of 1 float32": one_op("CONV_2D", [IMAGE, FILTER, constant([1, 2], np.float32)], **STRIDES),
    "2147483652, 6, 2. is over the limit": one_op("CONV_2D", [IMAGE, FILTER], dilation_h_factor=2**30, **STRIDES),
    "cannot reshape": one_op("RESHAPE", [IMAGE, ints(5, -1)]),
    "to be constant": one_op("RESHAPE", [IMAGE, Tensor((2,), np.int32)]),
    "tfl.mean.*rank 4 has no axis 4": one_op("MEAN", [IMAGE, ints(4)]),
    "not an order of 4 axes": one_op("TRANSPOSE", [IMAGE, ints(0, 1, 1, 2)]),
    "from 3 to 5 of 4": one_op("SLICE", [floats(4), ints(3), ints(2)]),
    "tfl.tile.*over the limit": one_op("TILE", [floats(4), ints(2**31 - 1)]),
    "scale of 1 or more": one_op("GREATER", [Tensor((1,), np.int8, 0.5), Tensor((1,), np.int8, 1.5)], Tensor((), bool)),
    "sparse indices do not fit": one_op("DENSIFY", [sparse((2, 3), [2, ([0, 1, 2], [0, 3])])]),
    r"sparse indices do not fit the shape \[2, 4": one_op("DENSIFY", [sparse((2, 4), [2, ([0, 2, 1], [0])])]),
    "describes far more": one_op("DENSIFY", [sparse((2, 2**29), [2, ([0, 1, 2], [0, 3])])]),
    "ADD on complex64": one_op("ADD", [Tensor((2,), np.complex64)] * 2),
    "complex inputs and outputs": one_op("RFFT2D", [floats(2, 2), ints(2, 2)], Tensor((), np.complex64)),
    "divides by zero": one_op("DIV", [Tensor((1,), np.int32), ints(0)], Tensor((), np.int32)),
    "read before anything writes it": _cycle(),
    "subgraph 9 does not exist": programs.branch(else_subgraph=9),
    "in a cycle": _calls_itself(),
    "far more than it holds": _doubling_calls(),
    "damaged or cut short": programs.loop()[:200],
}


@pytest.mark.parametrize("cause", BAD)
def test_the_cause_is_named(cause):
    with pytest.raises(qfuse.Error, match=cause):
        qfuse.compile(BAD[cause])


@pytest.mark.parametrize(
    "model",
    [
        one_op("FILL", [ints(2**30), constant(1, np.float32)]),
        one_op("RANGE", [constant(bound, np.float32) for bound in (0, 2**30, 1)]),
        one_op("TILE", [constant([1, 2], np.float32), ints(2**29)]),
        one_op("FULLY_CONNECTED", [floats(1, 1), floats(2**30, 1)]),
        one_op("MAX_POOL_2D", [constant([[[[1]]]], np.float32)], filter_height=2**15, filter_width=2**15, **STRIDES),
    ],
    ids=range(5),
)
def test_huge_counts_cost_no_memory_to_read(model):
    tracemalloc.start()
    try:
        load(model)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def mutations(seed, count):
    """Files with a few bytes or words changed, or with their end cut off."""
    rng = np.random.default_rng(seed)
    originals = [programs.loop(), programs.branch(), serialize(programs.accumulator_graphs())]
    originals += [programs.sparse_blocks(np.float32)[0], programs.composite()]
    originals += [
        recipes.one_op(*recipes.VARIANTS[index], seed).model for index in rng.choice(len(recipes.VARIANTS), 12)
    ]
    for _ in range(count):
        data = np.frombuffer(originals[rng.integers(len(originals))], np.uint8).copy()
        # The tables come first, and the weights last.
        words, reach = data[: len(data) // 4 * 4].view(np.int32), min(len(data), 1500)
        for _ in range(rng.integers(1, 3)):
            if rng.random() < 0.5:
                data[rng.integers(8, reach)] = rng.choice([0, 1, 2, 3, rng.integers(256)])
            else:
                words[rng.integers(2, reach // 4)] = rng.choice([0, 1, 2, 5, -1, -2, 2**16, 2**31 - 1, -(2**31)])
        yield data[: rng.integers(8, len(data)) if rng.random() < 0.05 else None].tobytes()


def is_quick_to_run(module):
    values = [value for op in module.walk() for value in (*op.operands, *op.results)]
    sizes = [getattr(value.type, "size", 1) for value in values]
    windows = [getattr(op, name, 1) for op in module.walk() for name in ("filter_height", "filter_width")]
    return max(sizes, default=0) < 10**5 and max(windows) < 100 and all(op.name != "scf.while" for op in module.walk())


@pytest.mark.parametrize("seed", range(4))
def test_mutated_files_are_refused_or_run_within_their_buffers(seed):
    accepted = []
    for data in mutations(seed, 250):
        with contextlib.suppress(qfuse.Error):
            accepted += [data] * is_quick_to_run(load(data))
    assert 10 < len(accepted) < 240
    for data in accepted[:8]:
        model, rng = qfuse.interpret(data), np.random.default_rng(seed)
        shapes = [tuple(map(abs, spec.shape)) for spec in model.inputs]
        inputs = [patterns(rng, shape, spec.dtype, (0, 2))[0] for shape, spec in zip(shapes, model.inputs, strict=True)]
        try:
            model(**{spec.name: array for spec, array in zip(model.inputs, inputs, strict=True)})
        except qfuse.Error:
            continue
        run_everywhere(data, inputs, CPUS[:1])


def test_a_fault_of_the_importer_is_not_blamed_on_the_file(monkeypatch):
    monkeypatch.setattr("qfuse.frontends.tflite.graph.infer_shapes", lambda _: [][0])
    with pytest.raises(qfuse.InternalError, match="IndexError"):
        load(programs.loop())


def _zip(name):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(name, "")
    return stream.getvalue()


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS"),
        (b"\x08\x01\x12\x04\x0a\x02\x22\x00", "SavedModel"),
        (_zip("model.tflite"), "zip archive"),
        (_zip("model.weights.h5"), "Keras archive"),
        (b"\x89HDF\r\n\x1a\n\0", "Keras HDF5"),
        (b"\n\n<!DOCTYPE html>", "web page"),
    ],
    ids=range(7),
)
def test_lookalikes_are_named(data, name):
    assert name in describe(data)


def test_a_model_is_no_lookalike():
    assert describe(programs.loop()) is None


def test_an_operator_of_a_later_version_is_refused():
    graph = Graph([floats(2)])
    outputs = [graph.add("TANH", graph.inputs, floats())]
    graph.operators[0].version = 3
    assert qfuse.interpret(graph.serialize(outputs))(np.zeros(2, np.float32)).tolist() == [0, 0]
    graph.operators[0].version = 4
    with pytest.raises(qfuse.Error, match="version 4 of TANH"):
        qfuse.interpret(graph.serialize(outputs))
