"""The custom forms of the bufferization ops. `restrict` and `writable` are hints, which are read and dropped."""

from qfuse import ir


def _skip_hints(parser: ir.Parser) -> None:
    parser.accept("restrict")
    parser.accept("writable")


def _parse_colon(parser: ir.Parser, state: ir.ParsedOp) -> None:
    state.attributes |= parser.optional_dictionary()
    parser.expect(":")


def parse_to_tensor(parser: ir.Parser, state: ir.ParsedOp) -> None:
    """bufferization.to_tensor %buffer : memref<2xf32> to tensor<2xf32>"""
    state.operands["buffer"] = [parser.operand()]
    _skip_hints(parser)
    _parse_colon(parser, state)
    state.types["buffer"] = [parser.type()]
    parser.expect("to")
    state.types["result"] = [parser.type()]


def print_to_tensor(printer: ir.Printer, op: ir.Operation) -> None:
    printer.word(printer.names(op.operands))
    printer.dictionary(op)
    printer.word(f": {printer.types(op.operands)} to {printer.types(op.results)}")


def parse_materialize(parser: ir.Parser, state: ir.ParsedOp) -> None:
    """bufferization.materialize_in_destination %source in writable %dest : (tensor<2xf32>, memref<2xf32>) -> ()"""
    state.operands["source"] = [parser.operand()]
    parser.expect("in")
    _skip_hints(parser)
    state.operands["dest"] = [parser.operand()]
    _parse_colon(parser, state)
    type = parser.type()
    if not isinstance(type, ir.FunctionType) or len(type.inputs) != 2 or type.results:
        raise parser.error("expected a type such as (tensor<2xf32>, memref<2xf32>) -> ()")
    state.types["source"], state.types["dest"] = type.inputs[:1], type.inputs[1:]


def print_materialize(printer: ir.Printer, op: ir.Operation) -> None:
    printer.word(f"{printer.names(op.operands[:1])} in writable {printer.names(op.operands[1:])}")
    printer.dictionary(op)
    printer.word(f": ({printer.types(op.operands)}) -> ()")
