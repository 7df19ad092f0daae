"""Tables and progress for a person at a terminal."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

_SECONDS_BETWEEN_UPDATES = 0.1
_ERASE_LINE = "\r\x1b[K"


def printable(text: str, width: int | None = None) -> str:
    """Control characters in a model's names are spelled out, so that a terminal does not obey them."""
    text = "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
    return text if width is None or len(text) <= width else text[: width - 3] + "..."


def table(alignment: str, rows: Sequence[Sequence[str]]) -> str:
    """`alignment` has a < or a > for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (map("{:{}{}}".format, row, alignment, widths) for row in rows)
    return "\n".join("  ".join(cells).rstrip() for cells in lines)


def progress(samples: Sequence[T]) -> Iterator[T]:
    """Counts the samples on standard error, if that is a terminal, and leaves nothing behind."""
    if not sys.stderr.isatty():
        yield from samples
        return
    due = 0.0
    try:
        for index, sample in enumerate(samples):
            if time.monotonic() >= due:
                print(f"{_ERASE_LINE}sample {index + 1:,} of {len(samples):,}", end="", file=sys.stderr, flush=True)
                due = time.monotonic() + _SECONDS_BETWEEN_UPDATES
            yield sample
    finally:
        print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
