"""`tosa.rescale` is written like every operator, but also reads its older `double_round = true`."""

from __future__ import annotations

from qfuse import ir
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.ir.syntax import parse_elements, print_elements

_MODES: dict[ir.Attribute, str] = {ir.IntegerAttr(1, ir.I1): "DOUBLE_ROUND", ir.IntegerAttr(0, ir.I1): "SINGLE_ROUND"}


def parse_rescale(parser: ir.Parser, state: ir.ParsedOp) -> None:
    start = parser.position
    parse_elements(parser, state, tosa.ApplyScaleOp.DEFINITION.syntax)
    if (flag := state.attributes.pop("double_round", None)) is not None:
        if flag not in _MODES or "rounding_mode" in state.attributes:
            raise parser.error("'double_round' must be true or false, and stands in place of 'rounding_mode'", start)
        state.attributes["rounding_mode"] = ir.OpaqueAttr(f"#tosa.rounding_mode<{_MODES[flag]}>")


def print_rescale(printer: ir.Printer, op: tosa.RescaleOp) -> None:
    print_elements(printer, op, tosa.ApplyScaleOp.DEFINITION.syntax)
