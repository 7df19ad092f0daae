"""Finds the tfl op for an operator of a .tflite file, reads its options, and lists all that qfuse cannot run."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers

from qfuse import ir
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions import DEFINITIONS
from qfuse.dialects.tfl.formats import Format
from qfuse.frontends.tflite import micro, versions
from qfuse.frontends.tflite.reader import File, Operator, Subgraph, Tensor, enum_name
from qfuse.tools.tblgen.source import camel_case

# Operators that become regions, constants or state, not ops. Each has the options that name its subgraphs.
STRUCTURAL = {
    "CALL_ONCE": ("init_subgraph_index",),
    "IF": ("then_subgraph_index", "else_subgraph_index"),
    "WHILE": ("cond_subgraph_index", "body_subgraph_index"),
    "STABLEHLO_COMPOSITE": ("decomposition_subgraph_index",),
    **dict.fromkeys(("DENSIFY", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"), ()),
}
_CUSTOM_NAMES: dict[type[ir.Operation], str] = {
    tfl.DetectionPostprocessOp: "TFLite_Detection_PostProcess",
    tfl.TransposeConvBiasOp: "Convolution2DTransposeBias",
}
# By the name of the operator.
OPS = {_CUSTOM_NAMES.get(op, op.DEFINITION.name.removeprefix("tfl.").upper()): op for op in DEFINITIONS}

_ENUMS = {
    "fused_activation_function": tflite.ActivationFunctionType,
    "mode": tflite.MirrorPadMode,
    "padding": tflite.Padding,
    "quantized_bias_type": tflite.TensorType,
    "weights_format": tflite.FullyConnectedOptionsWeightsFormat,
}
# For an op with state: the positions of the operator's inputs that it takes, and where among those the state is.
STATEFUL: dict[type[ir.Operation] | None, tuple[tuple[int, ...], range]] = {
    tfl.UnidirectionalSequenceLstmOp: ((*range(9), *range(12, 16), 18, 19), range(13, 15)),
    tfl.SvdfOp: ((0, 1, 2, 4, 3), range(3, 4)),
}
_LSTM_FEATURES = {"peepholes": range(9, 12), "a projection": range(16, 18), "layer normalization": range(20, 24)}
_ON_COMPLEX = {
    "RFFT2D",
    "REAL",
    "IMAG",
    "COMPLEX_ABS",
    "RESHAPE",
    "SQUEEZE",
    "EXPAND_DIMS",
    "TRANSPOSE",
    "STRIDED_SLICE",
}
_FROM_NIBBLES = {"DEPTHWISE_CONV_2D": {"INT8"}, "EMBEDDING_LOOKUP": {"FLOAT32"}}
_MOST_LISTED = 100


def op_class(operator: Operator) -> type[ir.Operation] | None:
    cls = OPS.get(operator.name)
    return cls if operator.custom == (cls in _CUSTOM_NAMES) else None


def is_structural(operator: Operator) -> bool:
    return not operator.custom and operator.name in STRUCTURAL


def operands(operator: Operator) -> list[Tensor]:
    inputs = list(operator.inputs)
    if (cls := op_class(operator)) in STATEFUL:
        inputs = [inputs[position] if position < len(inputs) else None for position in STATEFUL[cls][0]]
    while inputs[-1:] == [None]:
        inputs.pop()
    if None in inputs:
        raise ir.Error(f"{operator.name} lacks its input {inputs.index(None)}", operator.location)
    return list(filter(None, inputs))


def option(file: File, operator: Operator, name: str) -> Any:
    """None if the operator has no such option."""
    if operator.custom:
        data = file.vector(operator.table, "CustomOptions").astype(np.uint8).tobytes()
        is_packed = op_class(operator) is tfl.TransposeConvBiasOp
        return file.read(_packed_option if is_packed else _custom_option, data, name)
    kind, table = file.options(operator)
    if not (table and hasattr(getattr(tflite, kind, None), field := camel_case(name))):
        return None
    options = getattr(tflite, kind)()
    file.read(options.Init, table.Bytes, table.Pos)
    if hasattr(options, f"{field}AsNumpy"):
        return tuple(file.vector(options, field).tolist())
    value = file.read(getattr(options, field))
    return enum_name(_ENUMS[name], value) if name in _ENUMS else value


def _custom_option(data: bytes, name: str) -> Any:
    try:
        field = flexbuffers.GetRoot(data).AsMap[name]
    except KeyError:
        return None
    return field.AsFloat if field.IsFloat else field.AsInt


def _packed_option(data: bytes, name: str) -> Any:
    """MediaPipe stores a C struct, in which paddings are counted from 1."""
    names = "padding", "stride_w", "stride_h", "fused_activation_function"
    value = dict(zip(names, np.frombuffer(data, "<i4").tolist(), strict=False)).get(name)
    return enum_name(_ENUMS[name], value - (name == "padding")) if name in _ENUMS and value is not None else value


def required_option(file: File, operator: Operator, name: str) -> Any:
    if (value := option(file, operator, name)) is None:
        raise ir.Error(f"{operator.name} lacks the option '{name}'", operator.location)
    return value


def subgraphs(file: File, operator: Operator) -> list[Subgraph]:
    return [file.subgraph(required_option(file, operator, name)) for name in STRUCTURAL[operator.name]]


def set_attributes(file: File, operator: Operator, op: ir.Operation, for_micro: bool) -> None:
    given: dict[str, Any] = {"micro": for_micro}
    if isinstance(op, tfl.UnidirectionalSequenceLstmOp) and len(operator.intermediates) == 5:
        hidden = Format(operator.intermediates[4].element)
        if isinstance(hidden.element, ir.QuantizedType):
            given |= dict(hidden_scale=hidden.element.scales[0], hidden_zero_point=hidden.element.zero_points[0])
    if "block_scales" in op.DEFINITION.attrs:
        scales = operands(operator)[1].block_scales
        given["block_scales"] = None if scales is None else ir.DenseElements.of(scales, ir.F32)
    for name, kind in op.DEFINITION.attrs.items():
        value = given[name] if name in given else (option if kind.optional else required_option)(file, operator, name)
        if value is not None:
            op.set_declared(name, value)


def check_support(file: File, entry: Subgraph, for_micro: bool) -> None:
    """Raises one error for all the operators, types and options that stand in the way."""
    graphs, problems = [entry], set[str]()
    seen = {entry}
    for graph in graphs:
        problems.update(tensor.unsupported for tensor in (*graph.inputs, *graph.outputs) if tensor.unsupported)
        for operator in graph.operators:
            if is_structural(operator) or op_class(operator):
                problems.update(versions.too_new(file, operator))
            if is_structural(operator):
                called = [each for each in subgraphs(file, operator) if each not in seen]
                graphs += called
                seen.update(called)
            else:
                problems.update(_problems(file, operator, for_micro))
    if problems:
        listed = sorted(problems)[:_MOST_LISTED] + ["and more"] * (len(problems) > _MOST_LISTED)
        raise ir.Error(f"the model needs what qfuse does not support: {'; '.join(listed)}", file.location)


def _problems(file: File, operator: Operator, for_micro: bool) -> Iterator[str]:
    cls, name = op_class(operator), operator.name
    lacking = [tensor.unsupported for tensor in (*operator.inputs, *operator.outputs) if tensor and tensor.unsupported]
    yield from lacking
    if name not in _ON_COMPLEX and any(each and each.is_complex for each in (*operator.inputs, *operator.outputs)):
        yield f"{name} on complex64"
    if any(tensor and tensor.sparsity and "INT" in tensor.type_name for tensor in operator.inputs):
        yield f"{name} on sparse integers with no DENSIFY before it"
    if not lacking and (weights := next(iter(operator.inputs[1:]), None)) and weights.type_name == "INT4":
        # LiteRT fails on these, or misreads the weights.
        results = {each.type_name for each in operator.outputs} - _FROM_NIBBLES.get(name, set())
        yield from (f"{name} from INT4 to {each}" for each in results if name in _FROM_NIBBLES)
        yield from [f"{name} on INT4 rows of odd length"] * (
            name == "EMBEDDING_LOOKUP" and math.prod(weights.shape[1:]) % 2
        )
    if cls is None:
        yield _describe_custom(name) if operator.custom else f"the operator {name}"
        return
    if not lacking and (subject := next(iter(operator.inputs[DEFINITIONS[cls].subject :]), None)):
        kind = Format(subject.element).kind
        if kind not in DEFINITIONS[cls].types:
            yield f"{name} on {kind}"
        elif for_micro and (mismatch := micro.mismatch(operator, kind)):
            yield f"{name} {mismatch} with reference='tflm'"
    for attribute, declared in cls.DEFINITION.attrs.items():
        if declared.cases and (value := option(file, operator, attribute)) not in (None, *declared.cases):
            yield f"{name} with the {attribute.replace('_', ' ')} {value}"
    if cls is tfl.UnidirectionalSequenceLstmOp:
        present = {position for position, tensor in enumerate(operator.inputs) if tensor}
        yield from (f"{name} with {feature}" for feature, places in _LSTM_FEATURES.items() if present & set(places))
        yield from [f"{name} with coupled gates"] * (1 not in present)
        yield from [f"{name} with diagonal weights"] * bool(option(file, operator, "diagonal_recurrent_tensors"))


def _describe_custom(name: str) -> str:
    if name == "edgetpu-custom-op":
        return "code for the Edge TPU (use the model as it was before edgetpu_compiler)"
    if name.startswith("Flex"):
        return f"the Flex operator {name[:100]!r}, which needs TensorFlow"
    return f"the custom operator {name[:100]!r}"
