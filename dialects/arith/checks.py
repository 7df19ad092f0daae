"""Constants hold numbers, and casts go the way that their names say."""

from __future__ import annotations

import operator

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith

_WIDTH_RULES = {"ext": operator.lt, "trunc": operator.gt, "bitcast": operator.eq}
_TO_NEAREST_EVEN = ir.IntegerAttr(0, ir.I32)


def verify_constant(op: arith.ConstantOp) -> None:
    if not isinstance(op.value, ir.IntegerAttr | ir.FloatAttr | ir.DenseElements):
        raise op.error("value must be an integer, float, or elements attribute")


def verify_cast(op: ir.Operation) -> None:
    source, target = ir.element_type(op.operands[0].type), ir.element_type(op.results[0].type)
    if isinstance(op, arith.IndexCastOp | arith.IndexCastuiOp):
        compatible = (source == ir.INDEX) != (target == ir.INDEX)
    else:
        assert isinstance(source, ir.IntegerType | ir.FloatType) and isinstance(target, ir.IntegerType | ir.FloatType)
        rules = [rule for prefix, rule in _WIDTH_RULES.items() if op.name.startswith(f"arith.{prefix}")]
        compatible = all(rule(source.width, target.width) for rule in rules)
    if not compatible:
        raise op.error(
            f"operand type '{op.operands[0].type}' and result type '{op.results[0].type}' are cast incompatible"
        )
    if op.attributes.get("roundingmode", _TO_NEAREST_EVEN) != _TO_NEAREST_EVEN:
        raise op.error("supports no rounding mode but to_nearest_even")
