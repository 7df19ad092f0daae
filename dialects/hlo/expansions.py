"""The HLO ops that are defined by other ops. The interpreter and the lowering both run what they expand to.

What is left is `mhlo` on static shapes and plain numbers, with one element type in each sum, and `tosa.rescale`.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from qfuse import ir
from qfuse.dialects.arith.semantics import width_of
from qfuse.dialects.arrays.activations import TRIGONOMETRY
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo import quantized, serial
from qfuse.dialects.hlo.attributes import DYNAMIC_FORMS, DotDimensions, dense, integers, mnemonic
from qfuse.dialects.hlo.requantization import cast
from qfuse.dialects.hlo.shapes import STRUCTURAL, merge, placements, require, result_shape
from qfuse.dialects.hlo.trace import rebuild
from qfuse.dialects.quant.grid import Grid, is_fake_quant

Expansion = Callable[[ir.Builder, Any], ir.Value | Sequence[ir.Value]]
# From this x on, this many terms give erfc(x) to the precision of float32.
_ERFC_TAIL, _ERFC_TERMS = 1.5, 20


def _respell(attribute: ir.Attribute) -> ir.Attribute:
    match attribute:
        case ir.DenseArray(element, values):
            return dense(values, element)
        case ir.ArrayAttr(items):
            return ir.ArrayAttr(tuple(map(_respell, items)))
        case ir.OpaqueAttr(text):
            return ir.OpaqueAttr(re.sub(r"^#(stablehlo|chlo)\b", "#mhlo", text))
    return attribute


def as_mhlo(op: ir.Operation, name: str, operands: Sequence[ir.Value]) -> ir.Operation:
    """A new `mhlo` op of this mnemonic, with the results, attributes and regions of `op`."""
    cls = mhlo.DIALECT.ops[f"mhlo.{name}"]
    attributes = {
        key: _respell(value) if key in cls.DEFINITION.attrs else value for key, value in op.attributes.items()
    }
    return cls.create(operands, ir.types_of(op.results), attributes, map(ir.Region.take, op.regions))


def as_call(op: Any) -> func.CallOp:
    return func.CallOp(op.inputs, ir.types_of(op.results), callee=op.decomposition)


def sizing_operands(op: ir.Operation) -> list[ir.Value]:
    """The operands whose contents decide the shape of the result."""
    return op.operands[-len(DYNAMIC_FORMS[mnemonic(op)][1]) :] if mnemonic(op) in DYNAMIC_FORMS else []


def _as_static(op: ir.Operation, arrays: Sequence[ir.Array]) -> ir.Operation:
    name, attributes = DYNAMIC_FORMS[mnemonic(op)]
    static = ir.Builder.before(op).add(as_mhlo(op, name, op.operands[: -len(arrays)]))
    static.attributes |= {key: dense(array) for key, array in zip(attributes, arrays, strict=True)}
    result = static.results[0]
    if "shape" in attributes:
        sizes = integers(static, "shape")
        del static.attributes["shape"]
        declared = [result.shape] if isinstance(result.type, ir.ShapedType) else []
        result.type = ir.TensorType(merge(op, "its shapes", sizes, *declared), ir.element_type(result.type))
    op.replace_with(static.results)
    return static


def refine(op: ir.Operation) -> ir.Operation:
    """An op that is not structural, or its static form, with the sizes that its operands imply for its results."""
    if sizing := sizing_operands(op):
        arrays = [array for value in sizing if (array := value.known) is not None]
        require(op, len(arrays) == len(sizing), "sizes that follow from the shapes of the model's inputs alone")
        op = _as_static(op, arrays)
    shape = result_shape(op)
    for result in op.results:
        result.type = ir.TensorType(shape, ir.element_type(result.type))
    return op


def _broadcast_operands(builder: ir.Builder, op: ir.Operation) -> ir.Value:
    pairs = zip(op.operands, placements(op), strict=True)
    operands = [Tensor(builder, value).broadcast_to(op.results[0].shape, axes).value for value, axes in pairs]
    explicit = as_mhlo(op, mnemonic(op).removeprefix("broadcast_"), operands)
    explicit.attributes.pop("broadcast_dimensions", None)
    return builder.value(explicit)


def _erfc(x: Tensor) -> Tensor:
    """In the tail, where 1 - erf(x) loses its digits, Laplace's continued fraction."""
    fraction = x
    for depth in range(_ERFC_TERMS, 0, -1):
        fraction = x + x.like(depth / 2) / fraction
    tail = (x * x).apply(mhlo.NegateOp).apply(mhlo.ExponentialOp) / (fraction * math.sqrt(math.pi))
    return x.compare("GT", _ERFC_TAIL).select(tail, x.like(1) - x.apply(mhlo.ErfOp))


def _fake_quant(builder: ir.Builder, op: ir.Operation) -> ir.Value:
    """One that no quantized kernel has taken in stays in floats."""
    grid = Grid.of(op)
    levels: Tensor = grid.levels(Tensor(builder, op.operands[0]), lambda x: x.apply(mhlo.FloorOp))
    return (levels * grid.scale).value


def dimension_size(builder: ir.Builder, op: mhlo.GetDimensionSizeOp) -> ir.Value:
    size, element = op.operand.shape[op.dimension], op.result.shaped.element
    require(op, ir.at_most(size, element.limits[1]), "a size that fits its result")  # type: ignore[attr-defined]
    return Tensor.of(builder, size, element).value


def _dot(builder: ir.Builder, op: mhlo.DotOp) -> ir.Value:
    numbers = DotDimensions.of(op).attribute()
    return builder.value(mhlo.DotGeneralOp(op.lhs, op.rhs, op.result.type, dot_dimension_numbers=numbers))


def _batch_norm(builder: ir.Builder, op: mhlo.BatchNormInferenceOp) -> ir.Value:
    if quantized.type_of(op.result):
        return quantized.through_floats(builder, op).value
    operand, scale, offset, mean, variance = (Tensor(builder, value) for value in op.operands)
    vectors = (mean, scale / (variance + op.epsilon).apply(mhlo.SqrtOp), offset)
    mean, factor, offset = (vector.broadcast_to(operand.shape, [op.feature_index]) for vector in vectors)
    return ((operand - mean) * factor + offset).value


def _accumulator(op: ir.Operation) -> ir.Type:
    """Floats are summed in at least 32 bits."""
    elements = [value.shaped.element for value in (*op.operands, *op.results)]
    floats = [element for element in elements if isinstance(element, ir.FloatType)]
    return max([ir.F32, *floats], key=width_of) if floats else elements[-1]


def _widen_sum(builder: ir.Builder, op: ir.Operation) -> ir.Value:
    wide, result = _accumulator(op), op.results[0].shaped
    operands = [Tensor(builder, value).to(wide).value for value in op.operands]
    return rebuild(builder, op, operands, [result.with_element(wide)])[0].to(result.element).value


def _promote_inputs(builder: ir.Builder, op: ir.Operation) -> list[ir.Value]:
    pairs = zip(op.operands, op.results * 2, strict=True)
    operands = [cast(Tensor(builder, value), result.shaped.element).value for value, result in pairs]
    return [each.value for each in rebuild(builder, op, operands, ir.types_of(op.results))]


def _of_floats(function: Callable[[Tensor], Tensor]) -> Expansion:
    def expansion(builder: ir.Builder, op: ir.Operation) -> ir.Value:
        if quantized.type_of(op.results[0]):
            return quantized.through_floats(builder, op).value
        return function(Tensor(builder, op.operands[0])).value

    return expansion


_SHORTHAND: dict[str, Expansion] = {
    "chlo.erf": lambda builder, op: builder.value(mhlo.ErfOp(op.operand, op.result.type)),
    "chlo.erfc": _of_floats(_erfc),
    "chlo.square": lambda builder, op: builder.value(mhlo.MultiplyOp(op.operand, op.operand, op.result.type)),
    **{f"chlo.{name.lower()}": _of_floats(function) for name, function in TRIGONOMETRY.items()},
    "chlo.top_k": serial.top_k,
    "mhlo.sort": serial.sort,
    "mhlo.scatter": serial.scatter,
    "mhlo.copy": lambda builder, op: cast(Tensor(builder, op.operand), op.result.shaped.element).value,
    "mhlo.dot": _dot,
    "mhlo.batch_norm_inference": _batch_norm,
    "mhlo.get_dimension_size": dimension_size,
}


def expansion_of(op: ir.Operation) -> Expansion | None:
    """What builds the equal of an op of static shapes from simpler ops, unless it is one of the simplest."""
    if op.name.startswith("stablehlo."):
        return lambda builder, op: builder.add(as_mhlo(op, mnemonic(op), op.operands)).results
    if op.name.startswith("chlo.broadcast_"):
        return _broadcast_operands
    if op.name == "mhlo.custom_call" and is_fake_quant(op) and op.operands:
        return _fake_quant
    if op.name in _SHORTHAND:
        return _SHORTHAND[op.name]
    if not op.name.startswith("mhlo.") or mnemonic(op) in (*STRUCTURAL, *DYNAMIC_FORMS, "constant", "bitcast_convert"):
        return None
    elements = [value.shaped.element for value in op.operands]
    if op.regions:
        if elements != [result.shaped.element for result in op.results * 2]:
            return _promote_inputs
        if quantized.simple_reduction(op):
            return quantized.expand
        return (
            None
            if any(map(quantized.type_of, op.operands)) or serial.running_axis(op) is None
            else serial.running_total
        )
    if any(map(quantized.type_of, (*op.operands, *op.results))):
        return quantized.expand
    sums = isinstance(op, mhlo.ConvolutionOp | mhlo.DotGeneralOp)
    return _widen_sum if sums and {*elements, op.results[0].shaped.element} != {_accumulator(op)} else None


def expand_within(block: ir.Block) -> None:
    """Expands the ops of a block in order, and then what they became, until none is left."""
    op = block.first
    while op:
        if expansion := expansion_of(op):
            rewriter, following = ir.Rewriter(op), op.next
            values = expansion(rewriter, op)
            op.replace_with([values] if isinstance(values, ir.Value) else values)
            op = next(iter(rewriter.created), following)
            continue
        for inner in op.blocks:
            expand_within(inner)
        op = op.next
