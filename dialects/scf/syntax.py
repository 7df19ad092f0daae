"""The custom forms of the scf ops. A terminator that gives nothing may be left out."""

from __future__ import annotations

from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.scf import ops_gen as scf
from qfuse.dialects.scf import structure
from qfuse.ir.parser import Use

_STATIC = {"lower": "staticLowerBound", "upper": "staticUpperBound", "step": "staticStep"}


def _typed(parser: ir.Parser, pairs: Sequence[tuple[Use, Use]], types: Sequence[ir.Type]) -> list[tuple[Use, ir.Type]]:
    if len(pairs) != len(types):
        raise parser.error("mismatch in number of loop-carried values and defined values")
    return [(name, type) for (name, _), type in zip(pairs, types, strict=True)]


def _parse_carried(parser: ir.Parser, state: ir.ParsedOp, keyword: str, group: str) -> list[tuple[Use, ir.Type]]:
    """`keyword(%argument = %init, ...) -> (types)`, if it is there."""
    if not parser.accept(keyword):
        return []
    pairs = parser.assignments()
    parser.expect("->")
    state.operands[group] = [init for _, init in pairs]
    state.types[group] = state.types["values"] = parser.types()
    return _typed(parser, pairs, state.types[group])


def _parse_body(parser: ir.Parser, arguments: Sequence[tuple[Use, ir.Type]], terminator: ir.Operation) -> ir.Region:
    region = parser.region(arguments)
    block = region.block if region.blocks else region.add(ir.Block())
    if not (block.last and block.last.has(ir.Trait.TERMINATOR)):
        ir.Builder(block, location=parser.location()).add(terminator)
    return region


def parse_for(parser: ir.Parser, state: ir.ParsedOp) -> None:
    """scf.for %i = %lower to %upper step %step iter_args(%carried = %init) -> (type) { ... }"""
    counter, lower = parser.assignment()
    state.operands["lower"] = [lower]
    for keyword, name in (("to", "upper"), ("step", "step")):
        parser.expect(keyword)
        state.operands[name] = [parser.operand()]
    carried = _parse_carried(parser, state, "iter_args", "inits")
    state.types["lower"] = [parser.type() if parser.accept(":") else ir.INDEX]
    state.regions.append(_parse_body(parser, [(counter, state.types["lower"][0]), *carried], scf.YieldOp([])))
    state.attributes |= parser.optional_dictionary()


def print_for(printer: ir.Printer, op: scf.ForOp) -> None:
    counter, *carried = op.body.block.arguments
    printer.word("{} = {} to {} step {}".format(*(printer.names([value]) for value in (counter, *op.operands[:3]))))
    if carried:
        printer.word(f"iter_args{printer.assignments(carried, op.inits)} -> ({printer.types(op.results)})")
    if op.lower.type != ir.INDEX:
        printer.word(f": {op.lower.type}")
    printer.region(op.body, entry_arguments=False, empty_terminator=False)
    printer.dictionary(op)


def parse_if(parser: ir.Parser, state: ir.ParsedOp) -> None:
    """scf.if %condition -> (type) { ... } else { ... }"""
    state.operands["condition"] = [parser.operand()]
    state.types["values"] = parser.types() if parser.accept("->") else []
    state.regions.append(_parse_body(parser, [], scf.YieldOp([])))
    state.regions.append(_parse_body(parser, [], scf.YieldOp([])) if parser.accept("else") else ir.Region())
    state.attributes |= parser.optional_dictionary()


def print_if(printer: ir.Printer, op: scf.IfOp) -> None:
    printer.word(printer.names(op.operands) + (f" -> ({printer.types(op.results)})" if op.results else ""))
    printer.region(op.then_region, empty_terminator=False)
    if op.else_region.blocks:
        printer.word("else")
        printer.region(op.else_region, empty_terminator=False)
    printer.dictionary(op)


def parse_while(parser: ir.Parser, state: ir.ParsedOp) -> None:
    """scf.while (%carried = %init) : (type) -> type { ... } do { ... }"""
    pairs = parser.assignments() if parser.at("(") else []
    parser.expect(":")
    type = parser.function_type()
    state.operands["inits"] = [init for _, init in pairs]
    state.types |= {"inits": type.inputs, "values": type.results}
    state.regions.append(parser.region(_typed(parser, pairs, type.inputs)))
    parser.expect("do")
    state.regions.append(parser.region())
    state.attributes |= parser.dictionary() if parser.accept("attributes") else {}


def print_while(printer: ir.Printer, op: scf.WhileOp) -> None:
    if op.inits:
        printer.word(printer.assignments(op.before.block.arguments, op.inits))
    printer.word(f": {ir.function_type_of(op.inits, op.results)}")
    printer.region(op.before, entry_arguments=False)
    printer.word("do")
    printer.region(op.after)
    printer.dictionary(op, keyword="attributes")


def _parse_counters(parser: ir.Parser) -> list[tuple[Use, ir.Type]]:
    return [(counter, ir.INDEX) for counter in parser.delimited("(", parser.operand, ")")]


def _print_ranges(printer: ir.Printer, op: ir.Operation, short: bool = False) -> None:
    def listed(sizes: Sequence[mixed.Size]) -> str:
        return f"({', '.join(printer.names([size]) if isinstance(size, ir.Value) else str(size) for size in sizes)})"

    ranges = structure.ranges_of(op)
    counters = listed(op.regions[0].block.arguments[: len(ranges)])
    lower, upper, step = map(listed, zip(*ranges, strict=True))
    printer.word(f"{counters} in {upper}" if short else f"{counters} = {lower} to {upper} step {step}")


def parse_parallel(parser: ir.Parser, state: ir.ParsedOp) -> None:
    """scf.parallel (%i) = (%lower) to (%upper) step (%step) { ... }"""
    counters = _parse_counters(parser)
    for keyword, name in zip(("=", "to", "step"), structure.Counter._fields, strict=True):
        parser.expect(keyword)
        state.operands[name] = parser.delimited("(", parser.operand, ")")
    if parser.accept("init"):
        raise parser.error("'scf.parallel' op with reductions is not supported")
    state.regions.append(_parse_body(parser, counters, scf.ReduceOp()))
    state.attributes |= parser.optional_dictionary()


def print_parallel(printer: ir.Printer, op: scf.ParallelOp) -> None:
    _print_ranges(printer, op)
    printer.region(op.body, entry_arguments=False)
    printer.dictionary(op)


def parse_forall(parser: ir.Parser, state: ir.ParsedOp) -> None:
    """scf.forall (%i) = (0) to (%upper) step (4) shared_outs(%shared = %init) -> (type) { ... }, or (%i) in (%upper)"""

    def parse_bounds(name: str) -> None:
        items = parser.delimited("(", lambda: parser.operand() if parser.at("%") else parser.integer(), ")")
        state.operands[name] = [item for item in items if isinstance(item, Use)]
        constants = tuple(ir.DYNAMIC if isinstance(item, Use) else item for item in items)
        state.attributes[_STATIC[name]] = ir.DenseArray(ir.I64, constants)

    counters = _parse_counters(parser)
    if parser.accept("in"):
        parse_bounds("upper")
        for name, default in (("lower", 0), ("step", 1)):
            state.attributes[_STATIC[name]] = ir.DenseArray(ir.I64, (default,) * len(counters))
    else:
        for keyword, name in zip(("=", "to", "step"), structure.Counter._fields, strict=True):
            parser.expect(keyword)
            parse_bounds(name)
    arguments = counters + _parse_carried(parser, state, "shared_outs", "outputs")
    state.regions.append(_parse_body(parser, arguments, scf.InParallelOp(body=ir.Region(ir.Block()))))
    state.attributes |= parser.optional_dictionary()


def print_forall(printer: ir.Printer, op: scf.ForallOp) -> None:
    _print_ranges(printer, op, short=not any(op.staticLowerBound) and set(op.staticStep) == {1})
    if op.outputs:
        shared = printer.assignments(op.body.block.arguments[len(op.staticStep) :], op.outputs)
        printer.word(f"shared_outs{shared} -> ({printer.types(op.results)})")
    printer.region(op.body, entry_arguments=False, empty_terminator=bool(op.outputs))
    printer.dictionary(op, omit=_STATIC.values())


def parse_in_parallel(parser: ir.Parser, state: ir.ParsedOp) -> None:
    region = parser.region()
    state.regions.append(region if region.blocks else ir.Region(ir.Block()))
    state.attributes |= parser.optional_dictionary()


def print_in_parallel(printer: ir.Printer, op: scf.InParallelOp) -> None:
    printer.region(op.body)
    printer.dictionary(op)
