"""What each tfl op does, as a function on `Tensor`s. It gives the op's shapes, its meaning and its lowering."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.tfl.definitions import (
    activations,
    arithmetic,
    conversions,
    detection,
    indexing,
    layers,
    lstm,
    movement,
    reductions,
    resize,
    softmax,
)
from qfuse.dialects.tfl.definitions.table import Definition
from qfuse.dialects.tfl.formats import Format, UnfitError, require
from qfuse.dialects.tfl.tensors import Engine, Tensor
from qfuse.ir import limits

_FAMILIES = (
    layers,
    arithmetic,
    activations,
    softmax,
    reductions,
    conversions,
    movement,
    indexing,
    resize,
    lstm,
    detection,
)
DEFINITIONS: dict[type[ir.Operation], Definition] = {
    op: definition for family in _FAMILIES for op, definition in family.defines.table.items()
}


def apply(
    op: ir.Operation, engine: Engine | None = None, given: Sequence[tuple[Any, ir.Array | None]] = ()
) -> list[Tensor]:
    """The op's results. Only the elements of its result types are consulted, never their shapes.

    `given` has each operand's content for the engine, and its stored values if it is a constant.
    """
    given = given or [(None, value.known) for value in op.operands]
    operands = [
        Tensor(value.shape, Format(value.shaped.element), engine, *parts)
        for value, parts in zip(op.operands, given, strict=True)
    ]
    formats = [Format(ir.element_type(value.type)) for value in op.results]
    definition = DEFINITIONS[type(op)]
    try:
        kind = operands[definition.subject].format.kind
        require(kind in definition.types, f"does not support {kind} tensors")
        require(not any(ir.DYNAMIC in operand.shape for operand in operands), "needs operands of static shape")
        with np.errstate(all="ignore"):
            made = definition.function(op, formats[0], *operands)
        results = [made] if isinstance(made, Tensor) else made
        require(len(results) == len(formats), f"gives {len(results)} results, not {len(formats)}")
        for result, format in zip(results, formats, strict=True):
            require(result.format.stored == format.stored, f"gives {result.format.kind} here, not {format.kind}")
            require(result.rank <= limits.RANK, f"would give rank {result.rank}, over the limit of {limits.RANK}")
    except UnfitError as error:
        raise op.error(str(error)) from None
    return results
