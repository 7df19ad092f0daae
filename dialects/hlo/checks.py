"""Checks the shapes, element types and regions of HLO ops."""

from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects.hlo.attributes import DYNAMIC_FORMS, mnemonic
from qfuse.dialects.hlo.shapes import STRUCTURAL, is_ranked, merge, require, result_shape

# The operands, by position, whose element type is their own affair. Those of other ops share the result's.
_ALL = slice(0, None)
_FREE_OPERANDS = {
    "select": slice(0, 1),
    **dict.fromkeys(("gather", "dynamic_slice", *DYNAMIC_FORMS), slice(1, None)),
    **dict.fromkeys(("dynamic_update_slice", "dynamic_pad"), slice(2, None)),
    **dict.fromkeys(("convert", "bitcast_convert", "uniform_quantize", "uniform_dequantize", "is_finite"), _ALL),
    **dict.fromkeys(("dynamic_iota", "get_dimension_size", "dot", "dot_general", "convolution"), _ALL),
    **dict.fromkeys(("dynamic_conv", "reduce", "reduce_window"), _ALL),
}
_RESULT_KINDS = {"uniform_quantize": ir.QuantizedType, "uniform_dequantize": ir.FloatType}
_PREDICATE = ir.TensorType((), ir.I1)


def verify(op: ir.Operation) -> None:
    if op.regions or mnemonic(op) in STRUCTURAL:
        _verify_structure(op)
    else:
        _verify_elements(op)
    if mnemonic(op) not in STRUCTURAL and is_ranked(op):
        result_shape(op)


def data_operands(op: ir.Operation) -> list[ir.Value]:
    """The operands that have the element type of the result."""
    operands = list(op.operands)
    del operands[_FREE_OPERANDS.get(mnemonic(op), slice(0))]
    return operands


def _verify_elements(op: ir.Operation) -> None:
    name, result = mnemonic(op).removeprefix("broadcast_"), ir.element_type(op.results[0].type)
    elements = [ir.element_type(value.type) for value in data_operands(op)]
    if name in ("compare", "is_finite"):
        require(op, result == ir.I1, "a result of booleans")
    elif name == "constant":
        held = ir.element_type(getattr(op.attributes["value"], "type", result))
        # MLIR stores even an unsigned quantized type in signless integers.
        stored = (result.storage, ir.IntegerType(result.storage.width)) if isinstance(result, ir.QuantizedType) else ()
        require(op, held in (result, *stored), "a value in the storage type of its result")
    elif name in _RESULT_KINDS:
        require(op, isinstance(result, _RESULT_KINDS[name]), "to go between floats and quantized types")
    elif not any(isinstance(element, ir.OpaqueType) for element in elements):
        elements.append(result)
    # Quantized operands may differ in their scales and zero points.
    kinds = {"quantized" if isinstance(element, ir.QuantizedType) else element for element in elements}
    require(op, len(kinds) <= 1, f"one element type, but got {' and '.join(dict.fromkeys(map(str, elements)))}")


def _match(op: ir.Operation, what: str, values: Sequence[ir.Value], types: Sequence[ir.Type]) -> None:
    """Sizes that are unknown on one side may be known on the other."""
    elements = [ir.element_type(value.type) for value in values]
    require(op, elements == list(map(ir.element_type, types)), f"{what} to be ({', '.join(map(str, types))})")
    for value, type in zip(values, types, strict=True):
        if isinstance(value.type, ir.ShapedType) and isinstance(type, ir.ShapedType):
            merge(op, f"the shapes of {what}", value.shape, type.shape)


def _verify_structure(op: ir.Operation) -> None:
    name, results = mnemonic(op), ir.types_of(op.results)
    require(op, all(len(region.blocks) == 1 for region in op.regions), "one block in each region")
    signatures: list[tuple[Sequence[ir.Type], Sequence[ir.Type]]] = [([], results)] * len(op.regions)
    scalars = [ir.TensorType((), ir.element_type(type)) for type in results]
    if name in ("while", "optimization_barrier"):
        _match(op, "its operands", op.operands, results)
        signatures = [(results, [_PREDICATE]), (results, results)]
    elif name in ("reduce", "reduce_window", "dynamic_reduce_window"):
        signatures = [(scalars * 2, scalars)]
    elif name in ("scatter", "sort"):
        data, types = (op.operands, results) if name == "sort" else (op.operands[::2], results * 2)
        alike = [ir.element_type(each.type) for each in data] == list(map(ir.element_type, types))
        require(op, alike and results, "operands and results of the same element types")
        pairs = [type for type in scalars for _ in range(2)]
        signatures = [(pairs, [_PREDICATE] if name == "sort" else scalars)]
    else:
        _match(op, "its operand", op.operands, [ir.TensorType((), ir.element_type(op.operands[0].type))])
    for region, (arguments, yields) in zip(op.regions, signatures, strict=False):
        _match(op, "the arguments of a region", region.block.arguments, arguments)
        require(op, mnemonic(region.block.terminator) == "return", "its regions to end in a return")
        _match(op, "the values that a region returns", region.block.terminator.operands, yields)
