"""Sizes and offsets that are constants in some places and SSA values in others."""

from collections.abc import Iterable
from typing import TypeVar

from qfuse import ir

T = TypeVar("T")
Size = int | ir.Value


def split(sizes: Iterable[Size]) -> tuple[list[ir.Value], tuple[int, ...]]:
    """The operands, and the attribute that marks their places."""
    sizes = list(sizes)
    return [size for size in sizes if isinstance(size, ir.Value)], static(sizes)


def static(sizes: Iterable[Size]) -> tuple[int, ...]:
    return tuple(ir.DYNAMIC if isinstance(size, ir.Value) else size for size in sizes)


def merge(constants: Iterable[int], dynamic: Iterable[T]) -> list[int | T]:
    """Fills the dynamic places in order. Given an iterator, it takes only as many items as it needs."""
    remaining = iter(dynamic)
    return [next(remaining) if constant == ir.DYNAMIC else constant for constant in constants]


def check_count(
    op: ir.Operation, what: str, constants: tuple[int, ...], dynamic: Iterable[ir.Value], rank: int
) -> None:
    if len(constants) != rank or constants.count(ir.DYNAMIC) != len(list(dynamic)):
        raise op.error(f"expected {rank} {what} values, with an operand for each dynamic one")
