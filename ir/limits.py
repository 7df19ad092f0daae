"""The largest input that qfuse takes. Anything beyond is refused at once."""

FILE_BYTES = 2**31
ELEMENTS = 2**31
ARENA_BYTES = 2**32
RANK = 8
NESTING = 200
INLINED_OPS = 1_000_000
