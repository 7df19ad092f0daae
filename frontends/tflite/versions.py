"""Finds the operators that are newer than those of LiteRT 2.4, and so may mean what qfuse does not know."""

import functools
from collections.abc import Iterator

import flatbuffers
import tflite
from flatbuffers.number_types import SOffsetTFlags, VOffsetTFlags

from qfuse.frontends.tflite.reader import File, Operator

# By their latest version. That of any other operator is 1.
_OPERATORS = {
    2: """COS DEPTH_TO_SPACE DIV EXP FLOOR_MOD L2_NORMALIZATION LEAKY_RELU LESS_EQUAL LOG LOG_SOFTMAX RANGE REDUCE_PROD
        SELECT_V2 SIGN SIN SPACE_TO_DEPTH SQRT SQUARED_DIFFERENCE SQUEEZE SUM""",
    3: """ARG_MAX ARG_MIN AVERAGE_POOL_2D FLOOR_DIV GELU GREATER GREATER_EQUAL LESS LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD
        REDUCE_MAX REDUCE_MIN RELU RELU6 RSQRT SPLIT_V TANH TILE TOPK_V2""",
    4: """BATCH_TO_SPACE_ND MAXIMUM MINIMUM NOT_EQUAL RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SELECT SOFTMAX
        SPACE_TO_BATCH_ND SVDF UNIDIRECTIONAL_SEQUENCE_LSTM""",
    5: "ABS BATCH_MATMUL BROADCAST_TO EQUAL FILL PACK SPLIT SUB TRANSPOSE_CONV",
    6: "ADD DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP GATHER_ND PAD PADV2 QUANTIZE UNPACK",
    7: "CONCATENATION DEPTHWISE_CONV_2D",
    8: "CONV_2D GATHER MUL SLICE STRIDED_SLICE",
    9: "TRANSPOSE",
    10: "CAST DEQUANTIZE",
    17: "FULLY_CONNECTED",
}
LATEST = {name: version for version, names in _OPERATORS.items() for name in names.split()}


def too_new(file: File, operator: Operator) -> Iterator[str]:
    if operator.version > (latest := LATEST.get(operator.name, 1)):
        yield f"version {operator.version} of {operator.name} (the latest known is {latest})"
    kind, options = file.options(operator)
    if options and file.read(_has_unknown_field, options, kind):
        yield f"{operator.name} with an option that is newer than qfuse"


def _has_unknown_field(options: flatbuffers.table.Table, kind: str) -> bool:
    """A table's index holds two sizes and then a place for each field, up to the last that is set, in 2 bytes each."""
    index = options.Pos - options.Get(SOffsetTFlags, options.Pos)
    return any(map(options.Offset, range(4 + 2 * _field_count(kind), options.Get(VOffsetTFlags, index), 2)))


@functools.cache
def _field_count(kind: str) -> int:
    if not hasattr(tflite, f"{kind}Start"):
        return 0
    getattr(tflite, f"{kind}Start")(builder := flatbuffers.Builder())
    return len(builder.current_vtable)
