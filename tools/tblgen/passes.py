"""The vocabulary of pass specs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from qfuse.tools.tblgen.source import Function, Origin


@dataclass(frozen=True)
class Option:
    """A pass option. Its type is its default's; a tuple is a list of `item`s."""

    default: bool | int | str | tuple[()]
    help: str
    item: type[int] | type[str] = int


@dataclass(frozen=True)
class Pass:
    """`run(op, **options)` is called on each op named `anchor`. Its module is imported only when the pass runs.

    With the anchor "any", that is the module, or the ops that a pipeline nests the pass under.
    """

    flag: str
    summary: str
    run: Function
    anchor: str = "func.func"
    options: Mapping[str, Option] = field(default_factory=dict)
    origin: Origin = field(default_factory=Origin.of_caller)


@dataclass(frozen=True)
class Passes:
    summary: str
    passes: Sequence[Pass]
