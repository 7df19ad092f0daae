"""Versions and options of .tflite files, against LiteRT and its schema."""

import itertools
import pickle
import re

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import qfuse
from qfuse import litert
from qfuse.frontends.tflite.operators import OPS, STRUCTURAL
from qfuse.frontends.tflite.versions import LATEST
from tests.support import tflite_nibbles
from tests.support import tflite_oracle as oracle
from tests.support import tflite_recipes as recipes
from tests.support.running import assert_same
from tests.support.tflite_builder import Graph, Operator, Tensor, constant, options_table


def litert_knows(name, version):
    model = schema.ModelT.InitFromPackedBuf(Graph(operators=[Operator(name, [], [], version=version)]).serialize([]))
    model.subgraphs[0].operators = []
    try:
        oracle.reference_interpreter(oracle.packed(model))
    except ValueError:
        return False
    return True


def test_the_latest_versions_are_those_of_litert():
    for name in filter(str.isupper, (*OPS, *STRUCTURAL)):
        latest = LATEST.get(name, 1)
        assert litert_knows(name, latest) and not litert_knows(name, latest + 1), name


# They repeat a tensor's type or a count of tensors, or matter only to an LSTM that is refused for its tensors.
IMPLIED = {"output_type", "out_type", "in_data_type", "out_data_type", "depth_multiplier", "values_count", "num_splits"}
IMPLIED |= {"num", "proj_clip"}
# The LSTM's first is for hybrid weights, which are refused. The others are refused themselves.
OTHERWISE = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": {"asymmetric_quantize_inputs", "diagonal_recurrent_tensors"},
    "FULLY_CONNECTED": {"quant_spec"},
}


def test_every_option_in_the_schema_is_accounted_for():
    for name, op in OPS.items():
        if table := options_table(name):
            fields = {re.sub("[A-Z]", r"_\g<0>", field).lower() for field in vars(getattr(schema, f"{table}T")())}
            assert fields - op.DEFINITION.attrs.keys() - IMPLIED == OTHERWISE.get(name, set()), name


def blockwise(model):
    parameters = model.subgraphs[0].tensors[1].quantization
    parameters.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    parameters.details = schema.BlockwiseQuantizationT()


CHANGES = {
    "schema version 4": lambda model: setattr(model, "version", 4),
    "version 99 of FULLY_CONNECTED": lambda model: setattr(model.operatorCodes[0], "version", 99),
    "option that is newer": lambda model: setattr(model.subgraphs[0].operators[0].builtinOptions, "quantSpec", [1]),
    "blockwise": blockwise,
}


@pytest.mark.parametrize("cause", CHANGES)
def test_what_is_newer_than_qfuse_is_refused(cause):
    model = schema.ModelT.InitFromPackedBuf(recipes.one_op("FULLY_CONNECTED", "int8", 0).model)
    qfuse.interpret(oracle.packed(model))
    CHANGES[cause](model)
    with pytest.raises(qfuse.Error, match=cause):
        qfuse.interpret(oracle.packed(model))


@pytest.mark.parametrize("name", tflite_nibbles.CASES)
def test_weights_of_4_bits(name):
    model, x = tflite_nibbles.CASES[name]
    # The reference kernels have no dense layer in blocks.
    expected = oracle.optimized(model, x) if name.startswith("blocks") else oracle.litert(model, [[x]])[0].outputs[0]
    assert_same([qfuse.compile(model)(x)], [expected], name)


def with_external_weights(folder, name="weights.bin", id=7, group=1, offset=64, length=None):
    """Gives the path of a layer whose weights are in another file, and the case with them inside."""
    case = recipes.one_op("FULLY_CONNECTED", "int8", 0)
    model = schema.ModelT.InitFromPackedBuf(case.model)
    weights = model.subgraphs[0].tensors[1]
    data = bytes(model.buffers[weights.buffer].data)
    model.buffers[weights.buffer].data, weights.buffer, weights.externalBuffer = None, 0, 7
    model.externalBufferGroups = [schema.ExternalBufferGroupT(each) for each in ("unused", name)]
    model.externalBuffers = [schema.ExternalBufferT(id, group, offset, length or len(data))]
    (folder / "weights.bin").write_bytes(bytes(64) + data)
    (folder / "model.tflite").write_bytes(oracle.packed(model))
    return folder / "model.tflite", case


def test_weights_in_another_file_are_read_once(tmp_path):
    path, (whole, (inputs, *_)) = with_external_weights(tmp_path)
    model, (answer,) = qfuse.compile(path), oracle.litert(whole, [inputs])
    interpreter = litert.Interpreter(path)
    (tmp_path / "weights.bin").unlink()
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], *inputs)
    interpreter.invoke()
    np.testing.assert_array_equal(
        interpreter.get_tensor(*(x["index"] for x in interpreter.get_output_details())), answer.outputs[0]
    )
    for each in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(each(*inputs), answer.outputs[0], strict=True)
    with pytest.raises(qfuse.Error, match="give the model's path"):
        qfuse.compile(path.read_bytes())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (dict(name="../weights.bin"), "outside the model's folder"),
        (dict(name="other.bin"), "missing"),
        (dict(id=8), "external buffer 7 does not exist"),
        (dict(group=2), "damaged"),
        (dict(offset=2**64 - 1), "past the end"),
        (dict(length=1), "do not fill"),
    ],
)
def test_a_bad_external_buffer_is_refused(tmp_path, change, cause):
    with pytest.raises(qfuse.Error, match=cause):
        qfuse.interpret(with_external_weights(tmp_path, **change)[0])


def test_a_damaged_file_with_external_buffers_loads_or_is_refused(tmp_path):
    path, _ = with_external_weights(tmp_path)
    data, refused = path.read_bytes(), 0
    for place in range(data.index(b"unused") + 8):
        path.write_bytes(data[:place] + bytes([data[place] ^ 0x81]) + data[place + 1 :])
        try:
            qfuse.interpret(path)
        except qfuse.Error as error:
            assert str(error).startswith(str(path))
            refused += 1
    assert refused > 50


def test_a_slice_with_an_offset_counts_from_where_it_really_starts():
    x, graph, refused = np.arange(7, dtype=np.float32), Graph([Tensor((7,), np.float32)]), 0
    for start, count, step, begin_mask, end_mask in itertools.product([2, -3, -9], [2, 5], [1, 2, -1], [0, 1], [0, 1]):
        bounds = [constant([value], np.int32) for value in (start, count * np.sign(step), step)]
        options = dict(offset=True, begin_mask=begin_mask, end_mask=end_mask)
        operator = Operator("STRIDED_SLICE", [*graph.inputs, *bounds], [Tensor((), np.float32)], options)
        try:
            qfuse.interpret(Graph(graph.inputs, [operator]).serialize(operator.outputs))
            graph.operators.append(operator)
        except qfuse.Error:
            # LiteRT would write more or fewer elements than its result has.
            refused += 1
    assert len(graph.operators) > 30 and refused
    model = graph.serialize([operator.outputs[0] for operator in graph.operators])
    (answer,) = oracle.litert(model, [[x]])
    assert [each.tolist() for each in qfuse.interpret(model)(x)] == [each.tolist() for each in answer.outputs]
