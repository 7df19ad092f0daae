"""Every ONNX operator on edge values, and without each of its optional inputs."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

import qfuse
from qfuse.frontends.handlers import interface_of
from qfuse.frontends.onnx.graph import OPERATORS
from tests.support.onnx_examples import EXAMPLES

MICROSOFT = {f"{each.domain}.{each.name}".lstrip("."): each for each in runtime.get_all_operator_schema()}
MICROSOFT = {name: schema for name, schema in MICROSOFT.items() if name in OPERATORS and not onnx.defs.has(name)}
# Without these, the other inputs or the attributes would have to change too.
NEEDED = re.compile(r"roi|scales|axes|split|y_scale|(past_)?(key|value)|(cos|sin)_cache|segment_.*")
# These have inputs and attributes for caches that are shared or quantized, and the like, which are refused.
IN_PART = {f"com.microsoft.{name}Attention" for name in ("", "MultiHead", "GroupQuery")}


def expected(example):
    """ONNX Runtime's answer, or the reference's where it has none."""
    options, feeds = onnxruntime.SessionOptions(), {"x0": example.operands[0]}
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    options.intra_op_num_threads = 1
    if example.opset < 28 and not (example.operator == "Gemm" and example.operands[0].dtype.kind == "i"):
        return onnxruntime.InferenceSession(example.bytes(), options).run(None, feeds)
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(example.bytes()).run(None, feeds)


def assert_agrees(example, load, equal=None):
    outputs = load(example.bytes())(example.operands[0])
    for actual, wanted in zip(outputs if example.count > 1 else [outputs], expected(equal or example), strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            largest = min(np.abs(wanted[np.isfinite(wanted)]).max(initial=0), 10)
            np.testing.assert_allclose(actual, wanted, 1e-5, 1e-5 * largest)
        else:
            is_fused = example.operator.startswith(("com.microsoft.QLinear", "com.microsoft.QGemm"))
            np.testing.assert_allclose(actual.astype(float), wanted, 0, int(is_fused))


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_edge_values(example):
    assert_agrees(example, qfuse.interpret)
    if example.operator != "Resize":
        assert_agrees(example, qfuse.compile)


def without_optional_inputs(example):
    """Each with a node that means the same. ONNX Runtime's own operators need a zero there, or they may abort."""
    schema = MICROSOFT.get(example.operator) or onnx.defs.get_schema(example.operator, example.opset)
    for position, (formal, operand) in enumerate(zip(schema.inputs, example.operands, strict=False)):
        if formal.option.name == "Optional" and operand is not None and not NEEDED.fullmatch(formal.name):
            before, after = example.operands[:position], example.operands[position + 1 :]
            zero = example._replace(operands=(*before, np.zeros_like(operand), *after))
            for operands in [(*before, None, *after)] + [before] * (not after):
                shorter = example._replace(operands=operands)
                needs_zero = example.operator in MICROSOFT and "mask" not in formal.name
                yield pytest.param(shorter, zero if needs_zero else shorter, id=str(example))


FIRST = {example.operator: example for example in reversed(EXAMPLES)}


@pytest.mark.parametrize(
    ("example", "equal"), [each for one in FIRST.values() for each in without_optional_inputs(one)]
)
def test_an_optional_input_can_be_left_out(example, equal):
    assert_agrees(example, qfuse.interpret, equal)


@pytest.mark.parametrize("name", sorted(MICROSOFT.keys() - IN_PART))
def test_a_handler_takes_what_the_schema_of_onnx_runtime_has(name):
    schema, interface = MICROSOFT[name], interface_of(OPERATORS[name])
    assert schema.attributes.keys() <= interface.attributes.keys()
    assert len(schema.inputs) > len(interface.inputs) if interface.rest else len(schema.inputs) == len(interface.inputs)
    for formal, slot in zip(schema.inputs, interface.inputs.values(), strict=False):
        assert formal.option.name != "Optional" or isinstance(None, slot.kind)
