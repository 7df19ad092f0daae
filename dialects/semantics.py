"""How a dialect states what its ops mean: a table of NumPy functions, which the interpreter runs.

A function takes the op and its operands' arrays. The interpreter casts what it returns to the result types, with
wraparound. Scalar ops get whole arrays too, so that a region runs once for all points of a loop nest.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from qfuse import ir

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


class Frame(Protocol):
    """What an op that has regions, or that needs its surroundings, can ask of the interpreter."""

    # For each loop of the structured op being run, its index at every point.
    loop_indices: Sequence[ir.Array]

    def run(self, block: ir.Block, arguments: Sequence[ir.Array]) -> list[ir.Array]:
        """The operands of the block's terminator."""

    def evaluate(self, value: ir.Value, given: Mapping[ir.Value, ir.Array]) -> ir.Array:
        """One value of a block, computed from `given` by only the ops that it depends on."""


class Semantics:
    def __init__(self) -> None:
        self.functions: dict[type[ir.Operation], Callable[..., Any]] = {}

    def with_frame(self, *ops: type[ir.Operation]) -> Callable[[FunctionT], FunctionT]:
        """Registers `function(frame, op, *operands)`."""

        def register(function: FunctionT) -> FunctionT:
            self.functions.update(dict.fromkeys(ops, function))
            return function

        return register

    def of(self, *ops: type[ir.Operation]) -> Callable[[FunctionT], FunctionT]:
        """Registers `function(op, *operands)`."""

        def register(function: FunctionT) -> FunctionT:
            self.with_frame(*ops)(lambda _frame, op, *operands: function(op, *operands))
            return function

        return register

    def plain(self, functions: Mapping[type[ir.Operation], Callable[..., Any]]) -> None:
        """Registers functions of the operands alone."""
        for op, function in functions.items():
            self.functions[op] = lambda _frame, _op, *operands, function=function: function(*operands)
