"""Writes the reference pages, in Markdown: one for each dialect, and one table of all passes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from qfuse.tools.tblgen.ops import Dialect, Op
from qfuse.tools.tblgen.passes import Option, Pass, Passes
from qfuse.tools.tblgen.records import Arity, AttrKind, Slot, Trait

_NOTICE = "<!-- Generated from the specs by tblgen --docs. Do not edit. -->"
_ARITY_MARKS = {Arity.ONE: "", Arity.OPTIONAL: "?", Arity.VARIADIC: "..."}
_INFERENCES = {"same": "as `{}`", "element": "element of `{}`", "bool": "i1 in the shape of `{}`", "fixed": "{}"}


def reference_pages(specs: Sequence[object]) -> dict[str, str]:
    """The text of each page, by its path within the docs folder."""
    dialects = sorted((spec for spec in specs if isinstance(spec, Dialect)), key=lambda dialect: dialect.name)
    passes = [each for spec in specs if isinstance(spec, Passes) for each in spec.passes]
    pages = {f"ops/{dialect.name}.md": _dialect_page(dialect) for dialect in dialects}
    pages |= {"ops/README.md": _index_page(dialects), "passes.md": _passes_page(passes)}
    return {path: "\n".join([_NOTICE, *lines, ""]) for path, lines in pages.items()}


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    for row in (header, ["---"] * len(header), *rows):
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"


def _index_page(dialects: Sequence[Dialect]) -> Iterator[str]:
    yield "# Dialects\n"
    rows = ((f"[{each.name}]({each.name}.md)", str(len(each.ops)), each.summary) for each in dialects)
    yield from _table(("Dialect", "Ops", "Summary"), rows)
    yield "\nIn the tables, `?` marks what may be left out, and `...` any number of values.\n"
    yield from _table(("Trait", "The op"), ((_trait(trait), trait.value) for trait in Trait))


def _dialect_page(dialect: Dialect) -> Iterator[str]:
    yield f"# The {dialect.name} dialect\n\n{dialect.summary} The [index](README.md) explains the notation.\n"
    ops = sorted(dialect.ops.values(), key=lambda op: op.mnemonic)
    yield from _table(("Op", "Summary", "Operands", "Attributes and regions", "Results", "Traits"), map(_op_row, ops))


def _op_row(op: Op) -> Sequence[str]:
    definition = op.definition
    parts = [_attribute(*item) for item in definition.attrs.items()]
    parts += [f"`{name}`: region" for name in definition.regions]
    traits = ", ".join(sorted(map(_trait, definition.traits)))
    operands, results = _slots(definition.operands), _slots(definition.results)
    return f"`{op.mnemonic}`", op.summary, operands, "<br>".join(parts), results, traits


def _trait(trait: Trait) -> str:
    return trait.name.lower().replace("_", " ")


def _slots(slots: Mapping[str, Slot]) -> str:
    def type(slot: Slot) -> str:
        if slot.inferred:
            return _INFERENCES[slot.inferred[0]].format(slot.inferred[1])
        return slot.types.describe().removesuffix(" values")

    return "<br>".join(f"`{name}`{_ARITY_MARKS[slot.arity]}: {type(slot)}" for name, slot in slots.items())


def _attribute(name: str, kind: AttrKind) -> str:
    default = "" if kind.default is None else f" = {kind.default}"
    return f"`{name}`{'?' if kind.optional else ''}: {kind.describe()}{default}"


def _passes_page(passes: Sequence[Pass]) -> Iterator[str]:
    yield "# Passes\n\nEach is a flag of [qfuse-opt](qfuse-opt.md).\n"
    rows = (
        (f"`-{each.flag}`", each.anchor, each.summary, "<br>".join(_option(*item) for item in each.options.items()))
        for each in sorted(passes, key=lambda each: each.flag)
    )
    yield from _table(("Flag", "Runs on", "Summary", "Options"), rows)


def _option(name: str, option: Option) -> str:
    default = str(option.default).lower() if isinstance(option.default, bool) else option.default
    return f"`{name}{'' if default in ((), '') else f'={default}'}`: {option.help}"
