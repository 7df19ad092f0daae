"""The largest input that qfuse takes. Anything beyond is refused at once."""

import sys

FILE_BYTES = 2**31
ELEMENTS = 2**31
ARENA_BYTES = 2**32
# A few bytes can name a huge constant that only repeats. This much of all such may be written out.
WIDENED_BYTES = 2**29
RANK = 8
NESTING = 200
INLINED_OPS = 1_000_000
# Characters that an alias may stand for beyond the length of its file. Aliases of aliases can double at each step.
ALIAS_GROWTH = 2**20
# The most Python frames that parsing, printing or a pass spends on one level of nesting.
_FRAMES_PER_LEVEL = 20


def allow_recursion(depth: int) -> None:
    """Makes room on Python's stack for IR that nests this deep. It is never taken back, as later steps need it too."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 500 + _FRAMES_PER_LEVEL * depth))
