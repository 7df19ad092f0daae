"""Writes the module of a pass spec: a class for each pass, and the registry `PASSES`."""

from collections.abc import Iterator

from qfuse.tools.tblgen.passes import Option, Pass, Passes
from qfuse.tools.tblgen.source import SpecError, camel_case


def emit_passes(spec: Passes) -> Iterator[str]:
    yield from ["from dataclasses import dataclass", "", "from qfuse import ir"]
    flags: set[str] = set()
    for declared in spec.passes:
        if declared.flag in flags:
            raise SpecError(declared.origin, f"pass '{declared.flag}' is declared twice")
        flags.add(declared.flag)
        yield from _pass_class(declared)
    classes = "".join(f"{camel_case(declared.flag)}, " for declared in spec.passes)
    yield f"\n\nPASSES: tuple[type[ir.Pass], ...] = ({classes})"


def _pass_class(declared: Pass) -> Iterator[str]:
    fields = {name.replace("-", "_"): option for name, option in declared.options.items()}
    described = ", ".join(
        f"ir.PassOption({name!r}, {_item_type(option)}, {isinstance(option.default, tuple)}, {option.help!r})"
        for name, option in declared.options.items()
    )
    yield "\n\n@dataclass(frozen=True)" if fields else "\n"
    yield f"class {camel_case(declared.flag)}(ir.Pass):  # {declared.origin}"
    yield f"    {declared.summary!r}\n"
    yield f"    FLAG = {declared.flag!r}\n    ANCHOR = {declared.anchor!r}\n    OPTIONS = [{described}]"
    for name, option in fields.items():
        annotation = f"tuple[{_item_type(option)}, ...]" if isinstance(option.default, tuple) else _item_type(option)
        yield f"    {name}: {annotation} = {option.default!r}"
    yield "\n    def run(self, op: ir.Operation) -> None:"
    yield f"        from {declared.run.module} import {declared.run.name}\n"
    yield f"        {declared.run.name}(op{''.join(f', {name}=self.{name}' for name in fields)})"


def _item_type(option: Option) -> str:
    return (option.item if isinstance(option.default, tuple) else type(option.default)).__name__
