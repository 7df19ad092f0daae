"""The form of a branch: an optional condition, and a group of operands for each successor."""

from qfuse import ir


def _groups(op: ir.Operation) -> list[str]:
    return [name for name in op.DEFINITION.operands if name != "condition"]


def parse_branch(parser: ir.Parser, state: ir.ParsedOp) -> None:
    """cf.cond_br %condition, ^first(%value : type), ^second"""
    for position, name in enumerate(state.definition.operands):
        if position:
            parser.expect(",")
        if name == "condition":
            state.operands[name] = [parser.operand()]
            continue
        state.successors.append(parser.successor())
        if parser.accept("("):
            state.operands[name] = parser.operands()
            parser.expect(":")
            state.types[name] = parser.separated(parser.type)
            parser.expect(")")
    state.attributes |= parser.optional_dictionary()


def print_branch(printer: ir.Printer, op: ir.Operation) -> None:
    parts = [printer.names(op.operands[:1])] if len(op.successors) > 1 else []
    for block, values in zip(op.successors, map(op.group, _groups(op)), strict=True):
        parts.append(printer.label(block) + (f"({printer.names(values)} : {printer.types(values)})" if values else ""))
    printer.word(", ".join(parts))
    printer.dictionary(op)


def verify_branch(op: ir.Operation) -> None:
    given = [[value.type for value in op.group(name)] for name in _groups(op)]
    if given != [[argument.type for argument in block.arguments] for block in op.successors]:
        raise op.error(f"expects {len(given)} successors, whose arguments have the types of the values passed")
