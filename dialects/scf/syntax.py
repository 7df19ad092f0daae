"""scf.for %i = %lower to %upper step %step iter_args(%carried = %init) -> (type) { ... }"""

from __future__ import annotations

from qfuse import ir
from qfuse.dialects.scf import ops_gen as scf
from qfuse.ir.parser import Use


def parse_for(parser: ir.Parser, state: ir.ParsedOp) -> None:
    def assignment() -> tuple[Use, Use]:
        target = parser.operand()
        parser.expect("=")
        return target, parser.operand()

    counter, lower = assignment()
    state.operands["lower"] = [lower]
    for keyword, name in (("to", "upper"), ("step", "step")):
        parser.expect(keyword)
        state.operands[name] = [parser.operand()]
    carried, types = [], []
    if parser.accept("iter_args"):
        carried = parser.delimited("(", assignment, ")")
        parser.expect("->")
        types = parser.types()
        if len(carried) != len(types):
            raise parser.error("mismatch in number of loop-carried values and defined values")
    counter_type = parser.type() if parser.accept(":") else ir.INDEX
    state.operands["inits"] = [init for _, init in carried]
    state.types |= {"lower": [counter_type], "inits": types, "values": types}
    body = parser.region([(counter, counter_type), *zip((name for name, _ in carried), types, strict=True)])
    if not (body.block.last and body.block.last.has(ir.Trait.TERMINATOR)):
        ir.Builder(body.block, location=parser.location()).add(scf.YieldOp([]))
    state.regions.append(body)
    state.attributes |= parser.dictionary() if parser.at("{") else {}


def print_for(printer: ir.Printer, op: scf.ForOp) -> None:
    counter, *carried = (printer.names([value]) for value in op.body.block.arguments)
    lower, upper, step, *inits = (printer.names([value]) for value in op.operands)
    printer.word(f"{counter} = {lower} to {upper} step {step}")
    if carried:
        assignments = ", ".join(map("{} = {}".format, carried, inits))
        printer.word(f"iter_args({assignments}) -> ({printer.types(op.results)})")
    if op.lower.type != ir.INDEX:
        printer.word(f": {op.lower.type}")
    printer.region(op.body, entry_arguments=False, empty_terminator=False)
    printer.dictionary(op)
