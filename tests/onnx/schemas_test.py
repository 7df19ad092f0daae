"""Handlers against the ONNX schemas, and nodes with one input or attribute changed."""

import contextlib

import numpy as np
import onnx
import pytest

import qfuse
from qfuse.frontends.handlers import interface_of
from qfuse.frontends.onnx.graph import OPERATORS
from tests.support.onnx_builder import Graph
from tests.support.onnx_examples import EXAMPLES, example

VERSIONS = range(7, onnx.defs.onnx_opset_version() + 1)
SCHEMAS = {
    f"{name}-{schema.since_version}": schema
    for name in OPERATORS
    for version in VERSIONS
    if onnx.defs.has(name, version)
    for schema in [onnx.defs.get_schema(name, version)]
}
# These work only at their defaults.
NOT_HONOURED = {
    "LayerNormalization": {"stash_type"},
    "RMSNormalization": {"stash_type"},
    "Scan": {"directions"},
}


@pytest.mark.parametrize("name", SCHEMAS)
def test_a_handler_takes_what_its_schema_has(name):
    schema = SCHEMAS[name]
    interface = interface_of(OPERATORS[schema.name])
    assert schema.attributes.keys() - interface.attributes.keys() <= NOT_HONOURED.get(schema.name, set())
    assert interface.rest or len(schema.inputs) <= len(interface.inputs)
    for formal, slot in zip(schema.inputs, interface.inputs.values(), strict=False):
        assert formal.option.name != "Optional" or not slot.is_required


@pytest.mark.parametrize("name", SCHEMAS)
def test_a_handler_has_the_defaults_of_its_schema(name):
    schema = SCHEMAS[name]
    for key, default in (OPERATORS[schema.name].__kwdefaults__ or {}).items():
        declared = key in schema.attributes and schema.attributes[key].default_value
        if declared and declared.type and default is not None:
            value = onnx.helper.get_attribute_value(declared)
            assert default == (value.decode() if isinstance(value, bytes) else pytest.approx(value))


def test_each_operator_has_an_example():
    assert OPERATORS.keys() - {each.operator for each in EXAMPLES} == {"ConstantOfShape", "Range", "If", "Loop", "Scan"}


X = np.ones((1, 1, 2, 2), np.float32)
IGNORED_BY_NONE = {
    "stash_type": example("LayerNormalization", X, X, stash_type=11),
    "precision 11": example("QuantizeLinear", X, np.float32(1), precision=11, opset=23),
    "output_dtype 10": example("DequantizeLinear", np.int8(X), np.float32(1), output_dtype=10, opset=23),
    "kernel_shape": example("ConvTranspose", X, X, kernel_shape=[3, 3]),
    "num_outputs": example("Split", X, axis=2, num_outputs=1, count=2),
    "contradict": example("Conv", X, X, pads=[1, 1, 1, 1], auto_pad="VALID"),
    "attributes: alpha": example("com.microsoft.QLinearSigmoid", np.int8(X), *[np.float32(1), None] * 2, alpha=2.0),
    "cannot have elements of type i32": example("LeakyRelu", np.int32(X), alpha=0.5),
}


@pytest.mark.parametrize("message", IGNORED_BY_NONE)
def test_an_attribute_that_is_not_honoured_is_refused(message):
    with pytest.raises(qfuse.Error, match=message):
        qfuse.interpret(IGNORED_BY_NONE[message].bytes())


def changed_arrays(array):
    yield None
    if array is not None:
        flat = array.ravel()
        yield from (array[None], flat, flat[:0], flat[:1].reshape(flat[:1].shape[1:]) if flat.size else flat)
        yield from (np.concatenate([flat, flat]), np.zeros_like(array), np.full(array.shape, -3).astype(array.dtype))
        yield np.ones(array.shape, np.int64 if array.dtype.kind == "f" else np.float32)
        yield np.full_like(
            array, np.nan if array.dtype.kind == "f" else array.dtype == bool or np.iinfo(array.dtype).max
        )
        if array.ndim:
            yield from (array[..., :0], array[..., 1:], array[:0])


def changed_values(value):
    if isinstance(value, list):
        return [[], value * 2, value[1:], *([number] * len(value) for number in (0, -1, 2**62)), 1]
    return ["other", 1] if isinstance(value, str) else [0, -1, 9, 2**62, -(2**63), "other", [1], np.nan]


def changed_nodes(node):
    operands, attributes = node.operands, node.attributes
    for position, operand in enumerate(operands):
        for array in changed_arrays(operand):
            yield node._replace(operands=(*operands[:position], array, *operands[position + 1 :]))
    for name, value in attributes.items():
        yield node._replace(attributes={key: attributes[key] for key in attributes if key != name})
        yield from (node._replace(attributes=attributes | {name: other}) for other in changed_values(value))
    yield from (node._replace(operands=each) for each in (operands[:-1], (*operands, operands[-1])) if each)


VARIED = {(each.operator, len(each.operands), *each.attributes): each for each in EXAMPLES}


@pytest.mark.parametrize("node", VARIED.values(), ids=str)
def test_a_changed_node_runs_or_is_refused(node):
    """Any other exception fails the test."""
    for changed in changed_nodes(node):
        with contextlib.suppress(qfuse.Error):
            model = qfuse.interpret(changed.bytes())
            if model.inputs and all(np.prod(spec.shape) < 10**6 for spec in model.outputs):
                model(changed.operands[0])


@pytest.mark.parametrize("operands", [(0, 5, 0), (0, np.inf, 1.0), (0, 1e30, 1e-30), ([], 1, 1), ([0, 1], 2, 1)])
def test_a_range_without_an_end_is_refused(operands):
    graph = Graph()
    with pytest.raises(qfuse.Error, match=r"cannot count|over the limit|must be scalars"):
        qfuse.interpret(graph.bytes(graph.Range(*map(np.float32, operands))))
