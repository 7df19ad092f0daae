"""Source locations, and the error that bad input causes."""

from collections.abc import Sequence
from typing import NamedTuple


class Location(NamedTuple):
    """A place in a text file, a named layer of a model, or both."""

    file: str = ""
    line: int = 0
    column: int = 0
    name: str = ""

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}:{self.column}" if self.line else self.file
        return ": ".join(filter(None, (place, self.name)))


UNKNOWN = Location()


class Note(NamedTuple):
    """A second place that explains an error."""

    message: str
    location: Location


class Error(Exception):
    """The base of every error that input can cause. `others` are further errors that the same step found."""

    def __init__(
        self, message: str, location: Location = UNKNOWN, notes: Sequence[Note] = (), others: Sequence["Error"] = ()
    ) -> None:
        super().__init__(message, location)
        self.message, self.location, self.notes, self.others = message, location, notes, others

    def __str__(self) -> str:
        return "\n".join([": ".join(filter(None, (str(self.location), self.message))), *map(str, self.others)])


def raise_all(errors: Sequence[Error]) -> None:
    """Raises the errors as one, if there are any."""
    if errors:
        first, *others = (each for error in errors for each in (error, *error.others))
        raise Error(first.message, first.location, first.notes, [Error(e.message, e.location, e.notes) for e in others])


# What a hand-written parser, check or printer raises on an op that its author did not foresee.
HOOK_FAILURES = (ArithmeticError, AssertionError, AttributeError, LookupError, StopIteration, TypeError, ValueError)
