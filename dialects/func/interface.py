"""The attributes through which an entry function describes itself to callers."""

from collections.abc import Sequence

from qfuse import ir

# On an argument or a result: its name.
NAME = "qfuse.name"
# On an argument or a result: its sizes as `array<i64: ...>`, with -1 for each that the caller may vary.
FREE_SHAPE = "qfuse.free_shape"
# On each of the last arguments: its value after a reset. As many last results are their values for the next call.
STATE = "qfuse.state"
# Marks a function of batch size 1 whose answer for a larger batch is its answers for the samples, stacked.
BATCHWISE = "qfuse.batchwise"
# Marks a function whose inputs have no meaningful order, so that look-alike ones must be passed by name.
UNORDERED = "qfuse.unordered"
# On a function with a length (see `dialects/tensor/length.py`): the greatest that it takes.
CAPACITY = "qfuse.capacity"
# On an argument or a result: the axes along which it has the length, or would in a function with one.
LENGTH_AXES = "qfuse.length_axes"
# A size of 1 broadcasts, so it is unlike all greater ones.
SHORTEST = 2


class NeedsFixedLength(ir.Error):
    """One function cannot serve a range of lengths. One for each length may still be right."""


def lengths_of(function: ir.Operation) -> range:
    """Empty unless the function has a length."""
    capacity = function.attributes.get(CAPACITY)
    return range(SHORTEST, capacity.value + 1) if isinstance(capacity, ir.IntegerAttr) else range(0)


def named(names: Sequence[str]) -> tuple[ir.Dictionary, ...]:
    return tuple(ir.Dictionary.of({NAME: ir.StringAttr(name)}) for name in names)


def names_of(attrs: Sequence[ir.Dictionary] | None, count: int, prefix: str) -> list[str]:
    """The names in a function's `arg_attrs` or `res_attrs`. Missing ones are numbered."""
    found = (each.get(NAME) for each in attrs or [ir.Dictionary()] * count)
    return [name.value if isinstance(name, ir.StringAttr) else f"{prefix}{index}" for index, name in enumerate(found)]
