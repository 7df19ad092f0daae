"""Tables and progress for a person at a terminal."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence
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


@contextlib.contextmanager
def status() -> Iterator[Callable[[str], None]]:
    """Gives a function that shows a line on standard error, if that is a terminal. Nothing is left behind."""
    is_terminal = sys.stderr.isatty()

    def show(text: str) -> None:
        if is_terminal:
            print(f"{_ERASE_LINE}{text}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        show("")


def progress(samples: Sequence[T]) -> Iterator[T]:
    """Counts the samples in a status line."""
    due = 0.0
    with status() as show:
        for index, sample in enumerate(samples):
            if time.monotonic() >= due:
                show(f"sample {index + 1:,} of {len(samples):,}")
                due = time.monotonic() + _SECONDS_BETWEEN_UPDATES
            yield sample
