"""For each operator, the combinations of element types that TOSA allows, and the profile or extension that has each.

A combination gives the types of the `fields`, and commas part combinations. In what one requires, `|` means either
and `+` both. The `int64` and `shape` extensions are from the draft of version 1.1.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from qfuse import ir
from qfuse.dialects.tosa import ops_gen as tosa


class Support(NamedTuple):
    fields: str
    types: Mapping[str, str]
    # The operands that must be constants, unless the target has the `dynamic` extension.
    constant: str = ""

    def combinations(self) -> Iterator[tuple[tuple[str, ...], str]]:
        """A single type stands for that type in every field."""
        for requirement, combinations in self.types.items():
            for types in map(str.split, combinations.split(",")):
                yield tuple(types * len(self.fields.split()) if len(types) == 1 else types), requirement


PROFILES = ("pro_int", "pro_fp")
# Each extension, and the profile that it needs, if it needs a particular one.
EXTENSIONS = {
    **dict.fromkeys(("int16", "int4", "doubleround", "inexactround"), "pro_int"),
    **dict.fromkeys(("bf16", "fp8e4m3", "fp8e5m2", "fft", "mxfp"), "pro_fp"),
    **dict.fromkeys(("variable", "controlflow", "dynamic", "int64", "shape"), ""),
}
DRAFT_EXTENSIONS = ("int64", "mxfp", "shape")
ROUNDING_EXTENSIONS = {"DOUBLE_ROUND": "doubleround", "INEXACT_ROUND": "inexactround"}

_EITHER, _INTEGERS = "pro_int|pro_fp", "i8, i16, i32"
_F8 = {"fp8e4m3": "f8E4M3FN", "fp8e5m2": "f8E5M2"}
_FLOAT = {"pro_fp": "f16, f32", "bf16": "bf16"}
_WIDE = {**_FLOAT, "int64": "i64"}
_MOVABLE = {_EITHER: "i1", "pro_int": _INTEGERS, **_WIDE, **_F8}


def _f8(pattern: str) -> dict[str, str]:
    return {extension: pattern.replace("*", type) for extension, type in _F8.items()}


def _pairs(sources: str, targets: str) -> str:
    return ", ".join(f"{source} {target}" for source in sources.split() for target in targets.split())


def _casts(some: str, others: str) -> str:
    return f"{_pairs(some, others)}, {_pairs(others, some)}"


def _all(support: Support, *ops: type[ir.Operation]) -> dict[type[ir.Operation], Support]:
    return dict.fromkeys(ops, support)


def _unary(types: Mapping[str, str], *ops: type[ir.Operation]) -> dict[type[ir.Operation], Support]:
    return {op: Support(f"{next(iter(op.DEFINITION.operands))} output", types) for op in ops}


def _binary(types: Mapping[str, str], *ops: type[ir.Operation]) -> dict[type[ir.Operation], Support]:
    return _all(Support("input1 input2 output", types), *ops)


_CONVOLUTION = {
    "pro_int": "i8 i8 i32 i32 i32",
    "pro_fp": "f16, f16 f16 f16 f32 f16, f32",
    "int4": "i8 i4 i32 i32 i32",
    "int16": "i16 i8 i48 i48 i48",
    "bf16": "bf16 bf16 bf16 f32 bf16",
    **_f8("* * f16 f16 f16"),
}
_AVERAGE = {
    "pro_int": "i8 i32 i8",
    "pro_fp": "f16, f16 f32 f16, f32",
    "int16": "i16 i32 i16",
    "bf16": "bf16 f32 bf16",
    **_f8("* f16 *"),
}
_MATMUL = {
    "pro_int": "i8 i8 i32",
    "pro_fp": "f16, f16 f16 f32, f32",
    "int16": "i16 i16 i48",
    "bf16": "bf16 bf16 f32",
    **_f8("* * f16"),
}
_ARGMAX = {
    "pro_int": "i8 i32",
    "pro_fp": "f16 i32, f32 i32",
    "int16": "i16 i32",
    "bf16": "bf16 i32",
    "int64": _pairs("i8 i16 i32 i64 f16 f32", "i64"),
    **_f8("* i32"),
}
_CAST = {
    "pro_int": f"{_casts('i1', 'i8 i16 i32')}, {_casts('i8', 'i16 i32')}, {_casts('i16', 'i32')}",
    "pro_fp": f"{_casts('i8 i16 i32', 'f16 f32')}, {_casts('f16', 'f32')}",
    "bf16": _casts("bf16", "i8 i16 i32 f32"),
    "int64": _casts("i32", "i64"),
    **_f8(_casts("*", "f16 f32")),
    **{f"bf16+{extension}": _casts("bf16", type) for extension, type in _F8.items()},
}
_INDEXED = {
    "pro_int": _pairs("i8 i16 i32", "i32"),
    "pro_fp": _pairs("f16 f32", "i32"),
    "bf16": "bf16 i32",
    "int64": _pairs("i8 i16 i32 i64 f16 f32", "i64"),
    **_f8("* i32"),
}
_RESCALE = {"pro_int": _pairs("i8 i16 i32", "i8 i16 i32"), "int16": _pairs("i48", "i8 i16 i32")}
_STORED = {_EITHER: f"i1, {_INTEGERS}", "int4": "i4", "int16": "i48", **_WIDE, **_F8}
_COMPARISON = {"pro_int": "i32 i1", "pro_fp": "f16 i1, f32 i1", "bf16": "bf16 i1", "int64": "i64 i1"}

SUPPORT: dict[type[ir.Operation], Support] = {
    tosa.RescaleOp: Support("input output", _RESCALE, "multiplier shift input_zp output_zp"),
    tosa.CastOp: Support("input output", _CAST),
    tosa.TableOp: Support("input1 table output", {"pro_int": "i8", "int16": "i16 i16 i32"}, "table"),
    tosa.ConstOp: Support("output", _STORED),
    **_unary(_STORED, tosa.IdentityOp),
    **_all(
        Support("input weight bias acc_type output", _CONVOLUTION, "input_zp weight_zp"),
        *(tosa.Conv2dOp, tosa.Conv3dOp, tosa.DepthwiseConv2dOp, tosa.TransposeConv2dOp),
    ),
    tosa.MatmulOp: Support("a b output", _MATMUL, "a_zp b_zp"),
    tosa.AvgPool2dOp: Support("input acc_type output", _AVERAGE, "input_zp output_zp"),
    **_unary({"pro_int": "i8", "int16": "i16", **_FLOAT, **_F8}, tosa.MaxPool2dOp),
    **_unary({"pro_int": "i8, i8 i32", "int16": "i16, i16 i48", **_FLOAT}, tosa.ResizeOp),
    **_unary(_ARGMAX, tosa.ArgmaxOp),
    **_binary({_EITHER: "i32", **_WIDE}, tosa.AddOp, tosa.SubOp),
    tosa.MulOp: Support(
        "input1 input2 output", {"pro_int": "i8 i8 i32, i16 i16 i32", _EITHER: "i32", **_WIDE}, "shift"
    ),
    **_binary({_EITHER: "i32", "int64": "i64"}, tosa.IntdivOp),
    **_binary(_FLOAT, tosa.PowOp),
    **_binary({"pro_int": "i32", **_WIDE}, tosa.MaximumOp, tosa.MinimumOp),
    **_binary({"pro_int": _INTEGERS, "int64": "i64"}, tosa.BitwiseAndOp, tosa.BitwiseOrOp, tosa.BitwiseXorOp),
    **_binary({"pro_int": _INTEGERS, "int64": "i64"}, tosa.ArithmeticRightShiftOp),
    **_binary({_EITHER: _INTEGERS, "int64": "i64"}, tosa.LogicalLeftShiftOp, tosa.LogicalRightShiftOp),
    **_binary({_EITHER: "i1"}, tosa.LogicalAndOp, tosa.LogicalOrOp, tosa.LogicalXorOp),
    **_unary(_COMPARISON, tosa.EqualOp, tosa.GreaterOp, tosa.GreaterEqualOp),
    tosa.SelectOp: Support("input2 input3 output", {_EITHER: "i1", "pro_int": _INTEGERS, **_WIDE}),
    **_unary({"pro_int": "i8", "int16": "i16", **_FLOAT}, tosa.ClampOp),
    tosa.NegateOp: Support("input1 output", {"pro_int": _INTEGERS, **_WIDE}, "input1_zp output_zp"),
    **_unary({"pro_int": "i32", **_WIDE}, tosa.AbsOp, tosa.ReduceSumOp),
    **_unary({"pro_int": _INTEGERS, "int64": "i64"}, tosa.BitwiseNotOp),
    **_unary({"pro_int": "i32", "int64": "i64"}, tosa.ClzOp),
    **_unary({_EITHER: "i1"}, tosa.LogicalNotOp, tosa.ReduceAllOp, tosa.ReduceAnyOp),
    **_unary(_FLOAT, tosa.CeilOp, tosa.FloorOp, tosa.ExpOp, tosa.LogOp, tosa.ReciprocalOp, tosa.RsqrtOp),
    **_unary(_FLOAT, tosa.SinOp, tosa.CosOp, tosa.ErfOp, tosa.SigmoidOp, tosa.TanhOp, tosa.ReduceProductOp),
    **_unary({"pro_int": _INTEGERS, **_WIDE}, tosa.ReduceMaxOp, tosa.ReduceMinOp),
    **_unary({**_MOVABLE, "pro_int": "i8, i32", "int16": "i16"}, tosa.ConcatOp),
    tosa.PadOp: Support("input1 output", _MOVABLE, "pad_const"),
    **_unary(_MOVABLE, tosa.ReshapeOp, tosa.ReverseOp, tosa.SliceOp, tosa.TileOp, tosa.TransposeOp),
    **_all(Support("output indices", _INDEXED), tosa.GatherOp, tosa.ScatterOp),
}
