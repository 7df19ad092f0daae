"""Source locations, the error that bad input causes, and the one that a bug of ours causes."""

import contextlib
from collections.abc import Iterator, Sequence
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


class InternalError(Exception):
    """A bug in qfuse. It is no `Error`, so nothing that handles bad input can hide it."""

    def __init__(self, message: str, location: Location = UNKNOWN) -> None:
        super().__init__(message, location)
        self.message, self.location = message, location

    def __str__(self) -> str:
        cause = ": ".join(filter(None, (str(self.location), self.message)))
        return f"internal error: {cause}\nThis is a bug in qfuse. Please report it, with the model if you can."


@contextlib.contextmanager
def labelling_failures(location: Location = UNKNOWN) -> Iterator[None]:
    """Turns an exception that neither the input nor the system explains into an `InternalError`."""
    try:
        yield
    except Error as error:
        # What a free size cannot do is found by arithmetic, which knows no place.
        error.location = location if error.location == UNKNOWN else error.location
        raise
    except (InternalError, OSError):
        raise
    except MemoryError:
        raise Error("there is not enough memory for the model", location) from None
    except Exception as error:
        raise InternalError(f"{type(error).__name__}: {error}", location) from error


def raise_all(errors: Sequence[Error]) -> None:
    """Raises the errors as one, if there are any."""
    if len(errors) == 1:
        raise errors[0]
    if errors:
        first, *others = (each for error in errors for each in (error, *error.others))
        raise Error(first.message, first.location, first.notes, [Error(e.message, e.location, e.notes) for e in others])


# What a hand-written parser, check or printer raises on an op that its author did not foresee.
HOOK_FAILURES = (ArithmeticError, AssertionError, AttributeError, LookupError, StopIteration, TypeError, ValueError)
