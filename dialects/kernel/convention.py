"""How an entry function holds its state and its arena as it is lowered."""

import itertools
from collections.abc import Iterable

from qfuse import ir
from qfuse.dialects.func import interface
from qfuse.dialects.func import ops_gen as func

# On a function whose last argument is its arena: the arena's first bytes after a reset. The rest is scratch.
INITIAL_ARENA = "qfuse.initial_arena"
ARENA_ALIGNMENT = 64
# On a parallel loop: a free size. Where it is 0, the calling thread runs the loop alone.
WORTH_THREADS = "qfuse.worth_threads"


def state_of(function: func.FuncOp) -> list[ir.DenseElements]:
    """The value after a reset of each of the last arguments that is state."""
    found = (attrs.get(interface.STATE) for attrs in function.arg_attrs or ())
    return [value for value in found if isinstance(value, ir.DenseElements)]


def state_offsets(sizes: Iterable[int]) -> list[int]:
    """Where in the arena state of these numbers of bytes starts, and then where the last ends."""
    return [0, *itertools.accumulate(size + -size % ARENA_ALIGNMENT for size in sizes)]


def initial_arena(function: ir.Operation) -> bytes | None:
    contents = function.attributes.get(INITIAL_ARENA)
    return contents.array.tobytes() if isinstance(contents, ir.DenseElements) else None


def is_arena(value: ir.Value) -> bool:
    function = value.owner.parent.parent if isinstance(value.owner, ir.Block) and value.owner.parent else None
    return bool(function and INITIAL_ARENA in function.attributes and value is function.regions[0].block.arguments[-1])
