"""The layer of keyword spotters that filters each of its features over the last few calls."""

from dataclasses import replace
from typing import Any

import numpy as np

from qfuse.dialects.arrays import movement
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions import weighted
from qfuse.dialects.tfl.definitions.conversions import dequantize
from qfuse.dialects.tfl.definitions.table import Definitions, require_alike, require_rank
from qfuse.dialects.tfl.fixed_point import Multiplier
from qfuse.dialects.tfl.formats import FLOAT, INT32, Format, require
from qfuse.dialects.tfl.sums import contract
from qfuse.dialects.tfl.tensors import Held, elementwise

defines = Definitions()


@defines(("float32", "int8"), tfl.SvdfOp)
def svdf(
    op: tfl.SvdfOp, out: Format, x: Held, features: Held, times: Held, state: Held, bias: Held | None = None
) -> list[Held]:
    """The state holds the last values of each filter, the oldest first. `rank` filters in a row give one unit."""
    for name, each in dict(input=x, feature_weights=features, time_weights=times).items():
        require_rank(name.replace("_", " "), each, 2)
    (batch, depth), (filters, memory), sums = x.shape, times.shape, FLOAT if x.is_float else INT32
    require(op.rank > 0 and filters and memory and depth, "needs a positive rank, and weights that are not empty")
    units = filters // op.rank
    bias = bias or x.beside(np.zeros(units), sums)
    shapes = (units * op.rank, depth), (batch, filters * memory), (units,)
    require((features.shape, state.shape, bias.shape) == shapes, f"has operands that do not fit {filters} filters")
    require_alike(out, x.format)
    require(not (features.format.zero_point or times.format.zero_point), "needs weights with zero point 0")
    if is_hybrid := x.is_float and features.format.kind == times.format.kind == "int8":
        times = dequantize(op, FLOAT, times)
    else:
        require_alike(out, features.format)
    require_alike(state.format, times.format)
    require_alike(sums, bias.format)
    kinds = ["float32"] if x.is_float else ["int16", "int8"][: 1 + op.micro]
    require(state.format.kind in kinds, f"needs a state of {' or '.join(kinds)}")

    def ratio(lhs: Held, rhs: Held, result: Format) -> Multiplier:
        real: type[Any] = np.float64 if op.micro else np.float32
        return Multiplier.of(real(lhs.format.scale) * real(rhs.format.scale) / real(result.scale))

    if is_hybrid:
        # Without its op, the layer has no activation.
        layer = replace(weighted.layer(op, out, x, features, None, 0), op=None)
        newest = layer.finish(contract((batch, filters), (layer.input, [0, 2]), (features, [1, 2]), layer.bias))
    else:
        newest = contract((batch, filters), (x, [0, 2]), (features, [1, 2]), x.beside(np.zeros(filters), sums))
    if not x.is_float:
        # The zero point comes after the clamp, and so may wrap around.
        newest = newest.rescale(ratio(x, features, state.format), Format(state.element))
        newest = elementwise(state.format, lambda value: value + state.format.zero_point, newest)
    kept = movement.box(state.reshape([batch, filters, memory]), [0, 0, 1], [-1, -1, -1])
    history = movement.concatenate([kept, movement.unsqueeze(newest, [2])], 2)
    factors = (history.reshape([batch, units, -1]), [0, 1, 2]), (times.reshape([units, -1]), [1, 2])
    total = contract((batch, units), *factors, bias)
    if x.is_float:
        return [weighted.activate(total, op.fused_activation_function), history.reshape(state.shape)]
    # On integers, both references leave out the activation.
    return [total.rescale(ratio(state, times, out), out), history.reshape(state.shape)]
