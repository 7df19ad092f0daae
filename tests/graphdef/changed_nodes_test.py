"""A node of each op with one input or attribute changed gives a result or a `qfuse.Error`, and no other exception."""

import contextlib

import numpy as np
import pytest

import qfuse
from qfuse.frontends.graphdef.graph import OPERATORS
from qfuse.frontends.handlers import interface_of

IMAGE, WEIGHTS, CHANNELS = np.ones((4, 4, 4, 2), np.float32), np.ones((2, 2, 2, 2), np.float32), np.float32([1, 2])
WINDOW = dict(strides=[1, 2, 2, 1], padding="SAME", data_format="NHWC")
QINTS, STORED = np.ones((2, 2), np.int8), (np.float32(1), 0)
LIMITS = dict(quantization_min_val=-128, quantization_max_val=127)
PRODUCT = {f"{side}_{name}": value for side in ("lhs", "rhs", "output") for name, value in LIMITS.items()}
# An op that is not here takes a vector for each input.
NODES = {
    "Conv2D": ([IMAGE, WEIGHTS], WINDOW | dict(dilations=[1] * 4)),
    "DepthwiseConv2dNative": ([IMAGE, WEIGHTS], WINDOW | dict(padding="EXPLICIT", explicit_paddings=[0] * 8)),
    "Conv2DBackpropInput": ([[4, 8, 8, 2], WEIGHTS, IMAGE], WINDOW),
    **dict.fromkeys(("MaxPool", "AvgPool"), ([IMAGE], WINDOW | dict(ksize=[1, 2, 2, 1]))),
    "BiasAdd": ([IMAGE, CHANNELS], dict(data_format="NHWC")),
    "FusedBatchNormV3": ([IMAGE, *[CHANNELS] * 4], dict(is_training=False, epsilon=0.1, data_format="NHWC")),
    "MatMul": ([WEIGHTS[0, 0]] * 2, dict(transpose_a=True)),
    "BatchMatMulV2": ([WEIGHTS] * 2, dict(adj_y=True)),
    "Cast": ([IMAGE], dict(DstT=b"INT32")),
    "Shape": ([IMAGE], dict(out_type=b"INT64")),
    **dict.fromkeys(("Sum", "Mean", "Max", "ArgMax", "ExpandDims"), ([IMAGE, 1], {})),
    **dict.fromkeys(("Reshape", "BroadcastTo", "Tile"), ([IMAGE, [4, 4, 4, 2]], {})),
    "Transpose": ([IMAGE, [0, 2, 1, 3]], {}),
    "Fill": ([[2, 2], 1], {}),
    "Range": ([0, 5, 1], {}),
    "Squeeze": ([IMAGE[:1]], dict(squeeze_dims=[0])),
    "ConcatV2": ([IMAGE, IMAGE, 1], {}),
    "Pack": ([IMAGE, IMAGE], dict(axis=1)),
    "Unpack": ([IMAGE], dict(axis=1)),
    "PadV2": ([IMAGE, [[1, 1]] * 4, np.float32(1)], {}),
    "MirrorPad": ([IMAGE, [[1, 1]] * 4], dict(mode="REFLECT")),
    "Split": ([1, IMAGE], dict(num_split=2)),
    "SplitV": ([IMAGE, [1, -1], 1], {}),
    "Slice": ([IMAGE, [0] * 4, [1] * 4], {}),
    "StridedSlice": ([IMAGE, [0] * 3, [1] * 3, [1] * 3], dict(ellipsis_mask=1, shrink_axis_mask=2, new_axis_mask=0)),
    "GatherV2": ([IMAGE, [0, 1], 1], {}),
    **dict.fromkeys(("SpaceToBatchND", "BatchToSpaceND"), ([IMAGE, [2, 2], [[0, 0]] * 2], {})),
    **dict.fromkeys(("ResizeBilinear", "ResizeNearestNeighbor"), ([IMAGE, [3, 5]], dict(align_corners=True))),
    "FakeQuantWithMinMaxArgs": ([IMAGE], dict(min=-1.0, max=1.0, num_bits=8)),
    "FakeQuantWithMinMaxVarsPerChannel": ([IMAGE, -CHANNELS, CHANNELS], dict(num_bits=8)),
    "QuantizeAndDequantizeV2": ([IMAGE, -CHANNELS, CHANNELS], dict(range_given=True, axis=3, num_bits=8)),
    "UniformQuantize": ([IMAGE, *STORED], dict(Tout=b"QINT8", quantization_axis=-1, **LIMITS)),
    "UniformQuantizedAdd": ([np.int32(QINTS)] * 2 + [*STORED * 3], dict(T=b"QINT32", **PRODUCT)),
    "UniformQuantizedDot": ([QINTS, QINTS, *STORED * 3], dict(Tout=b"QINT32", **PRODUCT)),
    "UniformQuantizedConvolution": (
        [np.int8(WEIGHTS), np.int8(WEIGHTS), *STORED * 3],
        dict(Tout=b"QINT32", padding="SAME", window_strides=[1, 1], feature_group_count=1, **PRODUCT),
    ),
}


def attribute_text(value):
    """Bytes stand for a type."""
    if isinstance(value, bytes):
        return f"type: DT_{value.decode()}"
    forms = {bool: "b: {}", int: "i: {}", float: "f: {}", str: 's: "{}"', list: "list {{ i: {} }}", type(None): ""}
    return forms[type(value)].format(value)


def graph(op, operands, attributes):
    text = ""
    for position, array in enumerate(map(np.asarray, operands)):
        type, field = {"f": ("FLOAT", "float_val"), "b": ("INT8", "int_val")}.get(
            array.dtype.char, ("INT32", "int_val")
        )
        dims = " ".join(f"dim {{ size: {size} }}" for size in array.shape)
        tensor = f"dtype: DT_{type} tensor_shape {{ {dims} }} {field}: {array.ravel()[:8].tolist()}"
        text += f'node {{ name: "c{position}" op: "Const" attr {{ key: "value" value {{ tensor {{ {tensor} }} }} }} }}'
    fields = [f'input: "c{position}"' for position in range(len(operands))]
    fields += [f'attr {{ key: "{key}" value {{ {attribute_text(value)} }} }}' for key, value in attributes.items()]
    return f'{text} node {{ name: "y" op: "{op}" {" ".join(fields)} }}'.encode()


def changed(operands, attributes):
    yield from ((each, attributes) for each in ([], operands[:-1], operands * 2))
    for position, array in enumerate(map(np.asarray, operands)):
        flat, other = array.ravel(), array.astype(np.int32 if array.dtype.kind == "f" else np.float32)
        huge = np.full_like(array, np.nan if array.dtype.kind == "f" else np.iinfo(array.dtype).max % 2**31)
        empty = array[..., :0] if array.ndim else flat[:0]
        for each in (array[None], flat, flat[0], flat[1:], np.tile(flat, 2), empty, other, array * 0, array - 9, huge):
            yield [*operands[:position], each, *operands[position + 1 :]], attributes
    for name in attributes:
        yield operands, {key: value for key, value in attributes.items() if key != name}
        for value in (None, 0, -3, 7, 2**62, 1.5, True, "other", b"BOOL", b"FLOAT", [], [1], [0] * 4, [1] * 8):
            yield operands, attributes | {name: value}


@pytest.mark.parametrize("op", OPERATORS)
def test_a_changed_node_runs_or_is_refused(op):
    if op in NODES:
        qfuse.interpret(graph(op, *NODES[op]), outputs=["y"])()
    count = min(len(interface_of(OPERATORS[op]).inputs), 3) or 1
    for node in changed(*NODES.get(op, ([CHANNELS] * count, {}))):
        with contextlib.suppress(qfuse.Error):
            model = qfuse.interpret(graph(op, *node), outputs=["y"])
            if np.prod(model.outputs[0].shape) < 10**6:
                model()
