"""Dialects: named sets of op classes."""

import importlib
from collections.abc import Iterable, Iterator, Mapping

from qfuse.ir.core import Operation


class Dialect:
    def __init__(self, name: str, ops: Iterable[type[Operation]]) -> None:
        self.name = name
        self._ops = {op.DEFINITION.name: op for op in ops}

    @property
    def ops(self) -> Mapping[str, type[Operation]]:
        return self._ops


class LazyDialect(Dialect):
    """The `DIALECT` of a generated module, which is imported when its ops are first needed."""

    def __init__(self, name: str, module: str) -> None:
        self.name, self._module = name, module

    @property
    def ops(self) -> Mapping[str, type[Operation]]:
        dialect: Dialect = importlib.import_module(self._module).DIALECT
        return dialect.ops


class OpTable(Mapping[str, type[Operation]]):
    """The op classes of some dialects by name. Dialects load until one has the op, first the one that its name says."""

    def __init__(self, dialects: Iterable[Dialect]) -> None:
        self._dialects = list(dialects)
        self._unloaded = list(self._dialects)
        self._ops: dict[str, type[Operation]] = {}

    def __getitem__(self, name: str) -> type[Operation]:
        while name not in self._ops and self._unloaded:
            self._unloaded.sort(key=lambda dialect: name.startswith(f"{dialect.name}."))
            self._ops.update(self._unloaded.pop().ops)
        return self._ops[name]

    def __iter__(self) -> Iterator[str]:
        return (name for dialect in self._dialects for name in dialect.ops)

    def __len__(self) -> int:
        return sum(len(dialect.ops) for dialect in self._dialects)
