"""The table in which a family of definitions is kept, and the checks that they share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from qfuse import ir
from qfuse.dialects.shaped import broadcast_shapes
from qfuse.dialects.tfl.formats import Format, require
from qfuse.dialects.tfl.tensors import Held

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
Types = tuple[str, ...]

FLOATS: Types = ("float32",)
QUANTIZED: Types = ("int8", "uint8", "int16")
INTEGERS: Types = ("int32", "int64")
REALS = FLOATS + QUANTIZED
SIGNED_REALS: Types = ("float32", "int8", "int16")
NUMBERS = REALS + INTEGERS
ANY: Types = (*NUMBERS, "bool", "plain int8", "plain uint8", "plain int16")


class Definition(NamedTuple):
    """`function(op, format of the first result, *operands)` gives a tensor or a list of them.

    `types` holds the kinds that operand number `subject` may have.
    """

    function: Callable[..., Held | list[Held]]
    types: Types
    subject: int


class Definitions:
    def __init__(self) -> None:
        self.table: dict[type[ir.Operation], Definition] = {}

    def __call__(self, types: Types, *ops: type[ir.Operation], subject: int = 0) -> Callable[[FunctionT], FunctionT]:
        def register(function: FunctionT) -> FunctionT:
            self.table.update(dict.fromkeys(ops, Definition(function, types, subject)))
            return function

        return register


def require_alike(*formats: Format) -> None:
    """They are of one kind, and fit for arithmetic."""
    kinds = list(dict.fromkeys(format.kind for format in formats))
    require(len(kinds) == 1, f"cannot mix {' and '.join(kinds)} tensors")
    for format in formats:
        if format.is_quantized and format.scale and format.held == ir.I16:
            require(format.zero_point == 0, "needs int16 tensors to have zero point 0")


def broadcast_shape(*shapes: Sequence[int]) -> tuple[int, ...]:
    shape = broadcast_shapes(*shapes)
    require(shape is not None, f"cannot broadcast {' with '.join(str(list(s)) for s in shapes)}")
    return shape or ()


def require_rank(what: str, tensor: Held, rank: int) -> None:
    require(tensor.rank == rank, f"needs its {what} to have rank {rank}, not shape {list(tensor.shape)}")
