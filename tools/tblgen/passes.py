"""The vocabulary of pass specs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from qfuse.tools.tblgen.source import Function, Origin, SpecError


@dataclass(frozen=True)
class Option:
    """A pass option. Its type is its default's; a tuple is a list of `item`s."""

    default: bool | int | str | tuple[()]
    help: str
    item: type[int] | type[str] = int

    def __post_init__(self) -> None:
        if not isinstance(self.default, int | str) and self.default != ():
            raise SpecError(Origin.of_caller(), "an option's default must be a bool, an int, a str or ()")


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

    def __post_init__(self) -> None:
        for name in (self.flag, *self.options):
            if not re.fullmatch(r"[A-Za-z][\w-]*", name):
                raise SpecError(self.origin, f"'{name}' cannot be a flag")
        if not re.fullmatch(r"any|\w+(\.\w+)+", self.anchor):
            raise SpecError(self.origin, f"the anchor '{self.anchor}' is neither \"any\" nor an op, such as func.func")


@dataclass(frozen=True)
class Passes:
    summary: str
    passes: Sequence[Pass]
