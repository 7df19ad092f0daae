"""The largest input that qfuse takes. Anything beyond is refused at once."""

FILE_BYTES = 2**31
ELEMENTS = 2**31
ARENA_BYTES = 2**32
RANK = 8
NESTING = 200
INLINED_OPS = 1_000_000
# Characters that an alias may stand for beyond the length of its file. Aliases of aliases can double at each step.
ALIAS_GROWTH = 2**20
