"""Writes the module of a pass spec: a class for each pass, and the registry `PASSES`."""

from collections.abc import Iterable, Iterator

from qfuse.tools.tblgen.helpers import check_call
from qfuse.tools.tblgen.passes import Option, Pass, Passes
from qfuse.tools.tblgen.source import SpecError, camel_case


def emit_passes(spec: Passes, others: Iterable[Pass]) -> Iterator[str]:
    """`others` share the command line with these."""
    yield from ["from dataclasses import dataclass", "", "from qfuse import ir"]
    taken = {camel_case(each.flag): each.origin for each in others}
    for declared in spec.passes:
        if first := taken.get(camel_case(declared.flag)):
            raise SpecError(declared.origin, f"pass '{declared.flag}' is declared twice: see {first.file}:{first.line}")
        taken[camel_case(declared.flag)] = declared.origin
        yield from _pass_class(declared)
    classes = "".join(f"{camel_case(declared.flag)}, " for declared in spec.passes)
    yield f"\n\nPASSES: tuple[type[ir.Pass], ...] = ({classes})"


def _pass_class(declared: Pass) -> Iterator[str]:
    fields = {name.replace("-", "_"): option for name, option in declared.options.items()}
    check_call(declared.run, declared.origin, [""], list(fields))
    described = ", ".join(
        f"ir.PassOption({name!r}, {_item_type(option)}, {isinstance(option.default, tuple)}, {option.help!r})"
        for name, option in declared.options.items()
    )
    yield "\n\n@dataclass(frozen=True)" if fields else "\n"
    yield f"class {camel_case(declared.flag)}(ir.Pass):"
    yield f"    {declared.summary!r}\n"
    yield f"    FLAG = {declared.flag!r}\n    ANCHOR = {declared.anchor!r}\n    OPTIONS = [{described}]"
    yield f"    ORIGIN = '{declared.origin}'"
    for name, option in fields.items():
        annotation = f"tuple[{_item_type(option)}, ...]" if isinstance(option.default, tuple) else _item_type(option)
        yield f"    {name}: {annotation} = {option.default!r}"
    yield "\n    def run(self, op: ir.Operation) -> None:"
    yield f"        from {declared.run.module} import {declared.run.name}\n"
    yield f"        {declared.run.name}(op{''.join(f', {name}=self.{name}' for name in fields)})"


def _item_type(option: Option) -> str:
    return (option.item if isinstance(option.default, tuple) else type(option.default)).__name__
