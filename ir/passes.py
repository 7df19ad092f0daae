"""Passes, and the manager that runs a list of them."""

from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, NamedTuple

from qfuse.ir.core import Operation
from qfuse.ir.diagnostics import Error, InternalError, labelling_failures, raise_all
from qfuse.ir.verifier import verify
from qfuse.tools.tblgen.records import Trait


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
    # The file and line of its spec.
    ORIGIN: ClassVar[str]

    def run(self, op: Operation) -> None:
        raise NotImplementedError


class NestedPass(NamedTuple):
    """A pass that runs only on the ops that `path` leads to: a name, or "any", for each level from the root down."""

    inner: Pass
    path: tuple[str, ...]


class PassManager:
    """Runs each pass on every op that has its anchor's name. `observers` see the whole IR after each pass.

    A pass that fails on one op still runs on the others, so that all its errors are reported together.
    """

    def __init__(
        self,
        passes: Iterable[Pass | NestedPass],
        verify_each: bool = True,
        observers: Sequence[Callable[[Pass, Operation], None]] = (),
    ) -> None:
        self._passes, self._verify_each, self._observers = list(passes), verify_each, observers

    def run(self, root: Operation) -> None:
        for step in self._passes:
            current, errors = step.inner if isinstance(step, NestedPass) else step, []
            for op in _nested(root, step) if isinstance(step, NestedPass) else _anchors(root, current.ANCHOR):
                try:
                    with labelling_failures(op.location._replace(name=f"the pass {current.FLAG}")):
                        current.run(op)
                except Error as error:
                    errors.append(error)
            raise_all(errors)
            if self._verify_each:
                verify_after(f"the pass {current.FLAG}", root)
            for observe in self._observers:
                observe(current, root)


def verify_after(step: str, root: Operation) -> None:
    """The IR was valid before the step, so what the verifier finds now is the step's fault."""
    try:
        verify(root)
    except Error as error:
        raise InternalError(f"{step} left invalid IR: {error.message}", error.location) from error


def _anchors(op: Operation, name: str) -> list[Operation]:
    """The outermost ops of this name that have a body. Only symbol tables, such as modules, are searched."""
    if name in ("any", op.name):
        return [op] if all(region.blocks for region in op.regions) else []
    blocks = op.regions[0].blocks if op.has(Trait.SYMBOL_TABLE) else ()
    return [found for block in blocks for inner in block for found in _anchors(inner, name)]


def _nested(root: Operation, step: NestedPass) -> list[Operation]:
    ops = [root]
    for name in step.path[1:]:
        inside = (inner for op in ops for block in op.blocks for inner in block)
        ops = [op for op in inside if op.has(Trait.ISOLATED) and name in ("any", op.name)]
    return [op for op in ops if op in _anchors(op, step.inner.ANCHOR)]
