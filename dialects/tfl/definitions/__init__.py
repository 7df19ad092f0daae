"""What each tfl op does, as a function on `Held`s. It gives the op's shapes, its meaning and its lowering."""

from collections.abc import Sequence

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
    pools,
    reductions,
    resize,
    softmax,
    spectra,
    svdf,
)
from qfuse.dialects.tfl.definitions.table import Definition
from qfuse.dialects.tfl.formats import Format, UnfitError, require
from qfuse.dialects.tfl.tensors import Held

_FAMILIES = (
    layers,
    pools,
    arithmetic,
    activations,
    softmax,
    reductions,
    conversions,
    movement,
    indexing,
    resize,
    lstm,
    svdf,
    spectra,
    detection,
)
DEFINITIONS: dict[type[ir.Operation], Definition] = {
    op: definition for family in _FAMILIES for op, definition in family.defines.table.items()
}


def apply_apart(op: ir.Operation, builder: ir.Builder) -> list[Held]:
    """On new arguments of the builder's block, which stand for the operands as they are held."""
    types = [ir.TensorType(value.shape, Format(value.shaped.element).held) for value in op.operands]
    arguments = map(builder.block.add_argument, types)
    return apply(op, builder, [(new, old.known) for new, old in zip(arguments, op.operands, strict=True)])


def apply(op: ir.Operation, builder: ir.Builder, given: Sequence[tuple[ir.Value, ir.Array | None]]) -> list[Held]:
    """The op's results. Only the elements of its result types are consulted, never their shapes.

    `given` has each operand as it is held, and its stored values if it is a constant.
    """
    operands = [
        Held(builder, held, Format(value.shaped.element), literal)
        for value, (held, literal) in zip(op.operands, given, strict=True)
    ]
    formats = [Format(ir.element_type(value.type)) for value in op.results]
    definition = DEFINITIONS[type(op)]
    try:
        kind = operands[definition.subject].format.kind
        require(kind in definition.types, f"does not support {kind} tensors")
        require(not any(ir.DYNAMIC in operand.shape for operand in operands), "needs operands of static shape")
        with np.errstate(all="ignore"):
            made = definition.function(op, formats[0], *operands)
        results = [made] if isinstance(made, Held) else made
        require(len(results) == len(formats), f"gives {len(results)} results, not {len(formats)}")
        for result, format in zip(results, formats, strict=True):
            require(result.format.stored == format.stored, f"gives {result.format.kind} here, not {format.kind}")
    except UnfitError as error:
        raise op.error(str(error)) from None
    except ir.NeedsFixedSize:
        raise
    except ir.Error as error:
        raise op.error(f"has unfit operands: {error.message}") from None
    return results
