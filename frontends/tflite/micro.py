"""The operators and types on which qfuse has been seen to match TensorFlow Lite Micro. The rest is refused."""

from qfuse import ir
from qfuse.dialects.tfl.formats import Format
from qfuse.frontends.tflite.reader import Operator

# SPACE_TO_BATCH_ND is absent because Micro pads with a value that it never sets.
_BY_TYPES = {
    "float32": "ADD_N CEIL COS EMBEDDING_LOOKUP EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE",
    "float32 int8": "ARG_MAX ARG_MIN BATCH_TO_SPACE_ND DEPTH_TO_SPACE ELU GATHER GATHER_ND HARD_SWISH "
    "L2_NORMALIZATION LOG_SOFTMAX MIRROR_PAD REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR RSQRT SPACE_TO_DEPTH SVDF "
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "float32 int8 int16": "ABS ADD AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS FULLY_CONNECTED "
    "LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN PRELU RELU RELU6 RESIZE_NEAREST_NEIGHBOR SELECT_V2 SOFTMAX SUM TANH "
    "TRANSPOSE TRANSPOSE_CONV",
    "float32 int8 int16 int32": "CAST MUL PAD PADV2 SLICE SPLIT SPLIT_V STRIDED_SLICE SUB UNPACK",
    "float32 int8 int16 int32 int64": "CONCATENATION MAXIMUM MINIMUM PACK",
    "float32 int8 int32": "DYNAMIC_UPDATE_SLICE FILL SQUARED_DIFFERENCE",
    "float32 int8 int32 int64": "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL",
    "float32 int32": "DIV ZEROS_LIKE",
    "float32 int8 uint8 int16": "QUANTIZE",
    "int8 uint8 int16": "DEQUANTIZE",
    "float32 int8 uint8 int16 int32 int64 bool": "BROADCAST_TO RESHAPE REVERSE_V2 SHAPE SQUEEZE",
    "int32 int64": "BROADCAST_ARGS",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL",
}
MATCHED = {name: tuple(types.split()) for types, names in _BY_TYPES.items() for name in names.split()}
_WEIGHTED = (
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "TRANSPOSE_CONV",
    "FULLY_CONNECTED",
    "BATCH_MATMUL",
    "SVDF",
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
)


def mismatch(operator: Operator, kind: str) -> str | None:
    """What it is about an operator on tensors of this kind that cannot be matched."""
    if kind not in MATCHED.get(operator.name, ()):
        return f"on {kind}"
    formats = [Format(tensor.element) for tensor in (*operator.inputs, *operator.outputs) if tensor]
    if operator.name in _WEIGHTED and kind == "float32" and any(format.held == ir.I8 for format in formats):
        return "with hybrid weights"
    return "that rescales" if operator.name == "RELU6" and len(set(formats)) > 1 else None
