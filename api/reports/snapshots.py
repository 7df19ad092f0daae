"""Keeps the IR after every pass as text of bounded size."""

import re
from typing import NamedTuple

from qfuse import ir
from qfuse.ir.printer import Printer

_MOST_ELEMENTS, _MOST_COLUMNS, _MOST_CHARACTERS = 16, 500, 150_000
# The scales of a type that has one for each channel.
_SCALES = re.compile(r", \{([-+.:\de]+,[-+.:\de]+),[-+.:\de,]+\}>")


class Snapshot(NamedTuple):
    """`text` is empty if the pass changed nothing."""

    name: str
    text: str


class _ElidingPrinter(Printer):
    def attribute(self, attribute: ir.Attribute) -> str:
        if isinstance(attribute, ir.DenseElements) and attribute.array.size > _MOST_ELEMENTS and not attribute.is_splat:
            return f"dense<...> : {attribute.type}"
        return super().attribute(attribute)


class Snapshots:
    def __init__(self) -> None:
        self.all: list[Snapshot] = []
        self._last = ""

    def add(self, name: str, module: ir.Operation) -> None:
        text = _ElidingPrinter(module, generic=False).text()
        self.all.append(Snapshot(name, "" if text == self._last else _abridged(text)))
        self._last = text

    def observe(self, finished: ir.Pass, module: ir.Operation) -> None:
        self.add(f"-{finished.FLAG}", module)


def _abridged(text: str) -> str:
    lines, kept, size = text.splitlines(), list[str](), 0
    for line in lines:
        if size > _MOST_CHARACTERS:
            kept.append(f"... and {len(lines) - len(kept):,} more lines")
            break
        short = _SCALES.sub(r", {\1,...}>", line)
        kept.append(short if len(short) <= _MOST_COLUMNS else short[:_MOST_COLUMNS] + " ...")
        size += len(kept[-1]) + 1
    return "\n".join(kept)
