"""Source locations, and the error that bad input causes."""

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


class Error(Exception):
    """The base of every error that input can cause."""

    def __init__(self, message: str, location: Location = UNKNOWN) -> None:
        super().__init__(message, location)
        self.message, self.location = message, location

    def __str__(self) -> str:
        return ": ".join(filter(None, (str(self.location), self.message)))
