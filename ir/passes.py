"""Passes, and the manager that runs a list of them."""

from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, NamedTuple

from qfuse.ir.core import Operation
from qfuse.ir.verifier import verify


class PassOption(NamedTuple):
    name: str
    type: type[bool] | type[int] | type[str]
    is_list: bool
    help: str


class Pass:
    """The base of generated passes. Options are the fields of an instance."""

    FLAG: ClassVar[str]
    ANCHOR: ClassVar[str]
    OPTIONS: ClassVar[Sequence[PassOption]]

    def run(self, op: Operation) -> None:
        raise NotImplementedError


class PassManager:
    """Runs each pass on every op that has its anchor's name. `observers` see the whole IR after each pass."""

    def __init__(
        self,
        passes: Iterable[Pass],
        verify_each: bool = True,
        observers: Sequence[Callable[[Pass, Operation], None]] = (),
    ) -> None:
        self._passes, self._verify_each, self._observers = list(passes), verify_each, observers

    def run(self, root: Operation) -> None:
        for current in self._passes:
            for op in [op for op in root.walk() if op.name == current.ANCHOR]:
                if all(region.blocks for region in op.regions):
                    current.run(op)
            if self._verify_each:
                verify(root)
            for observe in self._observers:
                observe(current, root)
