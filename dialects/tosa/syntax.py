"""The custom forms of TOSA's control flow and variables, and that of `tosa.rescale`."""

from __future__ import annotations

from qfuse import ir
from qfuse.dialects.tosa import control_checks
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.ir.syntax import parse_elements, print_elements

_MODES: dict[ir.Attribute, str] = {ir.IntegerAttr(1, ir.I1): "DOUBLE_ROUND", ir.IntegerAttr(0, ir.I1): "SINGLE_ROUND"}


def parse_rescale(parser: ir.Parser, state: ir.ParsedOp) -> None:
    """It is written like every operator, but also reads its older `double_round = true`."""
    start = parser.position
    parse_elements(parser, state, tosa.ApplyScaleOp.DEFINITION.syntax)
    if (flag := state.attributes.pop("double_round", None)) is not None:
        if flag not in _MODES or "rounding_mode" in state.attributes:
            raise parser.error("'double_round' must be true or false, and stands in place of 'rounding_mode'", start)
        state.attributes["rounding_mode"] = ir.OpaqueAttr(f"#tosa.rounding_mode<{_MODES[flag]}>")


def print_rescale(printer: ir.Printer, op: tosa.RescaleOp) -> None:
    print_elements(printer, op, tosa.ApplyScaleOp.DEFINITION.syntax)


def parse_if(parser: ir.Parser, state: ir.ParsedOp) -> None:
    """tosa.cond_if %condition (%argument = %input) : type (type) -> type { ... } else { ... }"""
    state.operands["condition"] = [parser.operand()]
    state.operands["input_list"] = [given for _, given in parser.assignments()] if parser.at("(") else []
    parser.expect(":")
    state.types["condition"], state.types["input_list"] = [parser.type()], parser.types() if parser.at("(") else []
    state.types["output_list"] = parser.types() if parser.accept("->") else []
    state.regions += [parser.region(), parser.region() if parser.accept("else") else ir.Region()]
    state.attributes |= parser.optional_dictionary()


def print_if(printer: ir.Printer, op: tosa.CondIfOp) -> None:
    printer.word(printer.names([op.condition]))
    printer.word(printer.assignments(op.then_graph.block.arguments, op.input_list) if op.input_list else "")
    printer.word(f": {op.condition.type}" + f" ({printer.types(op.input_list)})" * bool(op.input_list))
    printer.word(f"-> ({printer.types(op.results)})")
    printer.region(op.then_graph)
    printer.word("else")
    printer.region(op.else_graph)
    printer.dictionary(op)


def parse_while(parser: ir.Parser, state: ir.ParsedOp) -> None:
    """tosa.while_loop (%argument = %input) : (type) -> type { ... } do { ... }"""
    pairs = parser.assignments() if parser.at("(") else []
    parser.expect(":")
    type = parser.function_type()
    state.operands["input_list"] = [given for _, given in pairs]
    state.types |= {"input_list": type.inputs, "output_list": type.results}
    state.regions.append(parser.region([(name, each) for (name, _), each in zip(pairs, type.inputs, strict=False)]))
    parser.expect("do")
    state.regions.append(parser.region())
    state.attributes |= parser.dictionary() if parser.accept("attributes") else {}


def print_while(printer: ir.Printer, op: tosa.WhileLoopOp) -> None:
    printer.word(printer.assignments(op.cond_graph.block.arguments, op.operands) if op.operands else "")
    printer.word(f": {ir.function_type_of(op.operands, op.results)}")
    printer.region(op.cond_graph, entry_arguments=False)
    printer.word("do")
    printer.region(op.body_graph)
    printer.dictionary(op, keyword="attributes")


def parse_yield(parser: ir.Parser, state: ir.ParsedOp) -> None:
    """The colon stands even if no value does."""
    state.operands["inputs"] = uses = parser.operands()
    state.attributes |= parser.optional_dictionary()
    parser.expect(":")
    state.types["inputs"] = parser.separated(parser.type) if uses else []


def print_yield(printer: ir.Printer, op: tosa.YieldOp) -> None:
    printer.word(printer.names(op.operands))
    printer.dictionary(op)
    printer.word(f": {printer.types(op.operands)}")


def _parse_name(parser: ir.Parser) -> ir.StringAttr:
    return ir.StringAttr(parser.expecting(ir.SymbolRef, parser.attribute, "a symbol").name)


def parse_variable(parser: ir.Parser, state: ir.ParsedOp) -> None:
    """tosa.variable @name = dense<...> : type, or tosa.variable @name : type"""
    state.attributes |= {"sym_name": _parse_name(parser), **parser.optional_dictionary()}
    if parser.accept("="):
        initial = state.attributes["initial_value"] = parser.expecting(ir.DenseElements, parser.attribute, "elements")
        type = initial.type
    else:
        parser.expect(":")
        type = parser.expecting(ir.TensorType, parser.type, "a ranked tensor type")
    sizes = [-1 if size == ir.DYNAMIC else size for size in type.shape]
    state.attributes |= {"var_shape": ir.DenseElements.of(sizes, ir.INDEX), "type": type.element}


def print_variable(printer: ir.Printer, op: tosa.VariableOp) -> None:
    printer.word(str(ir.SymbolRef(op.sym_name)))
    printer.dictionary(op, omit=op.DEFINITION.attrs)
    printer.word(
        f"= {printer.attribute(op.initial_value)}" if op.initial_value else f": {control_checks.variable_type(op)}"
    )


def parse_access(parser: ir.Parser, state: ir.ParsedOp) -> None:
    """tosa.variable_read @name : type, or tosa.variable_write @name, %value : type"""
    state.attributes["name"] = _parse_name(parser)
    state.attributes |= parser.optional_dictionary()
    if writes := bool(state.definition.operands):
        parser.expect(",")
        state.operands["input1"] = [parser.operand()]
    parser.expect(":")
    state.types["input1" if writes else "output1"] = [parser.type()]


def print_access(printer: ir.Printer, op: ir.Operation) -> None:
    printer.word(str(ir.SymbolRef(control_checks.variable_of(op).sym_name)))
    printer.dictionary(op, omit=["name"])
    printer.write(f", {printer.names(op.operands)}" if op.operands else "")
    printer.word(f": {printer.types((*op.operands, *op.results))}")
