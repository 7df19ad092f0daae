"""Typed views of the attributes of HLO ops: lists of integers, dimension numbers and windows."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from qfuse import ir
from qfuse.dialects.arrays.geometry import WindowAxis

Dimensions = tuple[int, ...]
_FIELD = re.compile(r"(\w+)=(?:\[((?:[0-9]{1,9},?)*)\]|([0-9]{1,9})),?")
_LAYOUTS = re.compile(r"\[([\w,]+)\]x\[([\w,]+)\]->\[([\w,]+)\]")
_SCATTER_FIELDS = (
    *("update_window_dims", "inserted_window_dims", "input_batching_dims", "scatter_indices_batching_dims"),
    *("scatter_dims_to_operand_dims", "index_vector_dim"),
)

# Ops whose last operands give what a static op has as these attributes, or as the "shape" of its result.
DYNAMIC_FORMS = {
    "dynamic_iota": ("iota", ["shape"]),
    "dynamic_reshape": ("reshape", ["shape"]),
    "dynamic_broadcast_in_dim": ("broadcast_in_dim", ["shape"]),
    "real_dynamic_slice": ("slice", ["start_indices", "limit_indices", "strides"]),
    "dynamic_pad": ("pad", ["edge_padding_low", "edge_padding_high", "interior_padding"]),
    "dynamic_gather": ("gather", ["slice_sizes"]),
    "dynamic_conv": ("convolution", ["padding"]),
    "dynamic_reduce_window": (
        "reduce_window",
        ["window_dimensions", "window_strides", "base_dilations", "window_dilations", "padding"],
    ),
}


def mnemonic(op: ir.Operation) -> str:
    return op.name.partition(".")[2]


def dense(values: ArrayLike, element: ir.Type = ir.I64) -> ir.DenseElements:
    """A list as `mhlo` holds it."""
    return ir.DenseElements.of(values, element)


def integer(op: ir.Operation, name: str) -> int:
    return int(getattr(op, name))


def integers(op: ir.Operation, name: str, default: Sequence[int] = ()) -> Dimensions:
    """A list attribute, in the spelling of either dialect."""
    match op.attributes.get(name):
        case None:
            return tuple(default)
        case ir.DenseArray(values=values):
            return tuple(map(ir.integer, values))
        case ir.DenseElements(type=type, array=array) if type.dtype.kind in "iub" and array.size <= 64:
            return tuple(map(ir.integer, array.flat))
    raise op.error(f"attribute '{name}' must be a short list of integers")


def _body(op: ir.Operation, name: str, kind: str) -> str:
    """What stands between the brackets of `#dialect.kind<...>`, without spaces."""
    found = re.fullmatch(rf"#\w+\.{kind}<(.*)>", re.sub(r"\s", "", str(op.attributes[name])))
    if not found:
        raise op.error(f"attribute '{name}' must be a '{kind}' attribute")
    return found[1]


def _fields(op: ir.Operation, name: str, kind: str, defaults: Mapping[str, Any]) -> dict[str, Any]:
    body = _body(op, name, kind)
    fields = {
        key: int(number) if number else tuple(map(int, filter(None, items.split(","))))
        for key, items, number in _FIELD.findall(body)
    }
    if _FIELD.sub("", body) or any(type(value) is not type(defaults.get(key)) for key, value in fields.items()):
        raise op.error(f"attribute '{name}' may only give {', '.join(defaults)}")
    return fields


def _record(dialect: str, kind: str, fields: Mapping[str, Any]) -> ir.Attribute:
    shown = (f"{key} = {value if isinstance(value, int) else list(value)}" for key, value in fields.items() if value)
    return ir.OpaqueAttr(f"#{dialect}.{kind}<{', '.join(shown)}>")


class DotDimensions(NamedTuple):
    lhs_batching_dimensions: Dimensions = ()
    rhs_batching_dimensions: Dimensions = ()
    lhs_contracting_dimensions: Dimensions = ()
    rhs_contracting_dimensions: Dimensions = ()

    @staticmethod
    def of(op: ir.Operation) -> DotDimensions:
        """Those of a `dot_general`, or those that a `dot` implies."""
        if mnemonic(op) == "dot":
            return DotDimensions((), (), (op.operands[0].shaped.rank - 1,), (0,))
        return DotDimensions(**_fields(op, "dot_dimension_numbers", "dot", DotDimensions._field_defaults))

    def attribute(self, dialect: str = "mhlo") -> ir.Attribute:
        return _record(dialect, "dot", self._asdict())

    def split(self, side: int, rank: int) -> tuple[Dimensions, Dimensions, Dimensions]:
        """The batching, free and contracting dimensions of operand 0 or 1."""
        batching, contracting = self[side], self[2 + side]
        return batching, tuple(axis for axis in range(rank) if axis not in batching + contracting), contracting


class GatherDimensions(NamedTuple):
    offset_dims: Dimensions = ()
    collapsed_slice_dims: Dimensions = ()
    operand_batching_dims: Dimensions = ()
    start_indices_batching_dims: Dimensions = ()
    start_index_map: Dimensions = ()
    index_vector_dim: int = 0

    @staticmethod
    def of(op: ir.Operation) -> GatherDimensions:
        return GatherDimensions(**_fields(op, "dimension_numbers", "gather", GatherDimensions._field_defaults))

    @staticmethod
    def of_scatter(op: ir.Operation) -> GatherDimensions:
        """Those of the gather that reads what a scatter writes."""
        defaults: dict[str, Any] = dict(zip(_SCATTER_FIELDS, GatherDimensions(), strict=True))
        return GatherDimensions(*(defaults | _fields(op, "scatter_dimension_numbers", "scatter", defaults)).values())

    def attribute(self, dialect: str = "mhlo") -> ir.Attribute:
        return _record(dialect, "gather", self._asdict())

    def kept(self, rank: int) -> list[int]:
        """The operand's dimensions that `offset_dims` stand for."""
        return [axis for axis in range(rank) if axis not in self.collapsed_slice_dims + self.operand_batching_dims]

    def batch(self, result_rank: int) -> list[int]:
        """The result's dimensions that choose a start index."""
        return [axis for axis in range(result_rank) if axis not in self.offset_dims]

    def running(self, rank: int, result_rank: int) -> dict[int, int]:
        """For each dimension of the operand that the result runs along, that dimension of the result."""
        found = dict(zip(self.kept(rank), self.offset_dims, strict=True))
        for axis, paired in zip(self.operand_batching_dims, self.start_indices_batching_dims, strict=True):
            found[axis] = self.batch(result_rank)[paired - (paired > self.index_vector_dim)]
        return found


class ConvDimensions(NamedTuple):
    """For each tensor, the permutation that transposes it to NHWC, or for the kernel to HWIO, in any rank."""

    input: Dimensions
    kernel: Dimensions
    output: Dimensions

    @staticmethod
    def channels_last(rank: int = 4) -> ConvDimensions:
        """[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]"""
        return ConvDimensions(*[tuple(range(rank))] * 3)

    @staticmethod
    def channels_first(rank: int = 4) -> ConvDimensions:
        """[b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1]"""
        image = (0, *range(2, rank), 1)
        return ConvDimensions(image, (*range(2, rank), 1, 0), image)

    @staticmethod
    def of(op: ir.Operation) -> ConvDimensions:
        found = _LAYOUTS.fullmatch(_body(op, "dimension_numbers", "conv"))
        written = [layout.split(",") for layout in found.groups()] if found else [[], [], []]
        pairs = list(zip(written, _labels(len(written[0])), strict=True))
        if any(sorted(layout) != sorted(labels) for layout, labels in pairs):
            raise op.error("expects dimension numbers like [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]")
        return ConvDimensions(*(tuple(map(layout.index, labels)) for layout, labels in pairs))

    def attribute(self, dialect: str = "mhlo") -> ir.Attribute:
        return ir.OpaqueAttr(f"#{dialect}.conv<{self}>")

    def __str__(self) -> str:
        layouts = (
            ", ".join(label for _, label in sorted(zip(order, labels, strict=True)))
            for order, labels in zip(self, _labels(len(self.input)), strict=True)
        )
        return "[{}]x[{}]->[{}]".format(*layouts)


def _labels(rank: int) -> list[list[str]]:
    spatial = list(map(str, range(rank - 2)))
    return [["b", *spatial, "f"], [*spatial, "i", "o"], ["b", *spatial, "f"]]


def window_of(op: ir.Operation) -> list[WindowAxis]:
    """The window of a `reduce_window`, or that of a `convolution` along its spatial dimensions."""
    if mnemonic(op) == "convolution":
        sizes = tuple(op.operands[1].shape[axis] for axis in ConvDimensions.of(op).kernel[:-2])
        names = ("window_strides", "lhs_dilation", "rhs_dilation")
    else:
        sizes, names = integers(op, "window_dimensions"), ("window_strides", "base_dilations", "window_dilations")
    steps = [integers(op, name, [1] * len(sizes)) for name in names]
    padding = integers(op, "padding", [0, 0] * len(sizes))
    if len(padding) != 2 * len(sizes) or any(len(step) != len(sizes) or min(step, default=1) < 1 for step in steps):
        raise op.error(f"expects padding, and positive strides and dilations, for {len(sizes)} dimensions")
    return list(map(WindowAxis, sizes, steps[0], padding[::2], padding[1::2], *steps[1:]))
