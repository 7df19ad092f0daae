"""A module of HLO ops with bf16 in; the same on float32 out, with each result rounded to bf16.

Sums are rounded once, at their end. The first function takes and gives such tensors as their 16 bits.
"""

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.func import interface
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import mnemonic
from qfuse.dialects.hlo.shapes import is_elementwise
from qfuse.dialects.hlo.support import is_hlo
from qfuse.transforms.common.signatures import update_signature

_BITS, _WORD = ir.IntegerType(16, "ui"), ir.IntegerType(32, "ui")
# Marks the last op of a rounding.
_ROUNDS = "qfuse.rounds_to_bf16"
_REDUCTIONS = ("reduce", "reduce_window")
# With the elementwise ops, these can give numbers that their operands do not hold.
_COMPUTING = (*_REDUCTIONS, "dot", "dot_general", "convolution", "iota", "batch_norm_inference")


def is_bfloat16(value: ir.Value) -> bool:
    return ir.element_type(value.type) == ir.BF16


def _rounded(x: Tensor) -> Tensor:
    """To the nearest, and a tie to the even one."""
    bits = x.bitcast(_WORD)
    nearest = bits + bits.apply(mhlo.ShiftRightLogicalOp, 16).apply(mhlo.AndOp, 1) + 0x7FFF
    rounded = x.compare("EQ", x).select(nearest.apply(mhlo.AndOp, 0xFFFF0000).bitcast(ir.F32), np.nan)
    assert isinstance(rounded.value.owner, ir.Operation)
    rounded.value.owner.attributes[_ROUNDS] = ir.UNIT
    return rounded


def drop_rounding(module: ir.Operation) -> None:
    """Lets results keep all the bits of float32, except where their bits are read."""
    for op in [op for op in module.walk() if _ROUNDS in op.attributes]:
        uses = [use for use in op.results[0].uses if not isinstance(use[0], mhlo.BitcastConvertOp)]
        op.results[0].replace_uses(_before(op.results[0], 2), uses)
    ir.erase_dead_ops(module)


def unrounded(bits: ir.Value) -> ir.Value:
    """The float32 behind a result of the first function."""
    value = _before(bits, 3)
    return _before(value, 2) if _ROUNDS in getattr(value.owner, "attributes", ()) else value


def _before(value: ir.Value, steps: int) -> ir.Value:
    """Follows first operands."""
    for _ in range(steps):
        assert isinstance(value.owner, ir.Operation)
        value = value.owner.operands[0]
    return value


def _from_bits(bits: Tensor) -> Tensor:
    return bits.bitcast(_BITS).to(_WORD).apply(mhlo.ShiftLeftOp, 16).bitcast(ir.F32)


def _to_bits(x: Tensor) -> Tensor:
    return x.bitcast(_WORD).apply(mhlo.ShiftRightLogicalOp, 16).to(_BITS)


def _needs_rounding(op: ir.Operation) -> bool:
    if (constant := op.results[0].constant) is not None:
        return bool((ir.compact(constant).view(np.uint32) & 0xFFFF).any())
    is_in_sum = op.parent_op is not None and mnemonic(op.parent_op) in _REDUCTIONS
    return is_hlo(op) and not is_in_sum and (is_elementwise(op) or mnemonic(op) in _COMPUTING or "chlo" in op.name)


def widen_bfloat16(module: ir.Operation) -> None:
    ops = list(module.walk())
    if not (narrow := {value for op in ops for value in op.defined_values if is_bfloat16(value)}):
        return
    for value in narrow:
        value.type = ir.with_element(value.type, ir.F32)
    functions = [op for op in ops if isinstance(op, func.FuncOp)]
    block = functions[0].body.block
    are_narrow = [[value in narrow for value in side] for side in (block.arguments, block.terminator.operands)]
    for op in ops:
        if op.name.endswith(".bitcast_convert") and not narrow.isdisjoint((*op.operands, *op.results)):
            x, (result,) = Tensor(ir.Builder.before(op), op.operands[0]), op.results
            x, element = _to_bits(x) if x.value in narrow else x, _BITS if result in narrow else result.shaped.element
            x = x.emit(mhlo.BitcastConvertOp(x.value, result.shaped.with_element(element)))
            if result in narrow:
                narrow.add((x := _from_bits(x)).value)
            op.replace_with([x.value])
            continue
        for result in filter(narrow.__contains__, op.results):
            if result.constant is not None:
                op.attributes["value"] = ir.DenseElements(result.shaped, result.constant)
            if _needs_rounding(op):
                uses, rounded = list(result.uses), _rounded(Tensor(ir.Builder.after(op), result)).value
                result.replace_uses(rounded, uses)
                narrow.add(rounded)
    _pass_bits(functions[0], *are_narrow)
    for function in functions:
        update_signature(function)


def _pass_bits(function: func.FuncOp, inputs: list[bool], outputs: list[bool]) -> None:
    block, end = function.body.block, function.body.block.terminator
    for position in np.flatnonzero(outputs).tolist():
        end.set_operand(position, _to_bits(Tensor(ir.Builder.before(end), end.operands[position])).value)
    for argument in (block.arguments[position] for position in np.flatnonzero(inputs)):
        argument.type = argument.shaped.with_element(_BITS)
        uses, bits = list(argument.uses), Tensor(ir.Builder(block, block.first, end.location), argument)
        argument.replace_uses(_from_bits(bits).value, uses)
    for side, flags in (("arg_attrs", inputs), ("res_attrs", outputs)):
        pairs = zip(getattr(function, side) or [ir.Dictionary()] * len(flags), flags, strict=True)
        marked = (dict(attrs.entries) | ({interface.TYPE: ir.BF16} if flag else {}) for attrs, flag in pairs)
        setattr(function, side, tuple(map(ir.Dictionary.of, marked)))
