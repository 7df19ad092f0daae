"""ONNX's Resize. Sizes and positions are worked out in float32, as ONNX Runtime and PyTorch do."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays import movement
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.frontends.onnx.shapes import distinct_axes
from qfuse.frontends.traced import Operators

OPERATORS = Operators()

# Where each output position lies in an input of `old` elements.
_SOURCES: dict[str, Callable[[ir.Array, np.float32, int], ir.Array]] = {
    "asymmetric": lambda at, scale, old: at / scale,
    "half_pixel": lambda at, scale, old: (at + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda at, scale, old: ((at + 0.5) / scale - 0.5) * (len(at) > 1),
    "align_corners": lambda at, scale, old: at * (old - 1) / max(len(at) - 1, 1),
}
# To ONNX Runtime, a position this close to halfway is a tie.
_NEAR_A_TIE = 1e-6
_NEAREST: dict[str, Callable[[ir.Array], ir.Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5 - _NEAR_A_TIE),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5 + _NEAR_A_TIE),
}


@OPERATORS.of("Resize")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    mode: Literal["nearest", "linear"] = "nearest",
    coordinate_transformation_mode: Literal[
        "asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"
    ] = "half_pixel",
    nearest_mode: Literal["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"] = "round_prefer_floor",
    axes: Sequence[int] = (),
    cubic_coeff_a: float = -0.75,
    extrapolation_value: float = 0.0,
    operator_set: int,
) -> Tensor:
    """`roi`, `cubic_coeff_a` and `extrapolation_value` bear only on modes that are refused."""
    if operator_set < 11:
        scales, coordinate_transformation_mode = roi, "asymmetric"
    chosen = distinct_axes(x, axes or range(x.rank))
    targets = _targets(x, [x.shape[axis] for axis in chosen], scales, sizes)
    if all(new == x.shape[axis] for axis, (new, _) in zip(chosen, targets, strict=True)):
        return x
    # Bytes are rounded once, at the end, as by `onnx.reference`. ONNX Runtime truncates them.
    element = x.element
    x = x.to(ir.F32) if mode == "linear" and element in (ir.I8, ir.UI8) else x
    for axis, (new, scale) in zip(chosen, targets, strict=True):
        if scale == 1:
            continue
        movement.check_table(x, new)
        old, positions = x.shape[axis], np.arange(new, dtype=np.float32)
        sources = _SOURCES[coordinate_transformation_mode](positions, scale, old).astype(np.float64).clip(0, old - 1)
        if mode == "linear":
            x = movement.interpolate(x, sources, axis)
        else:
            rounding = nearest_mode if operator_set >= 11 else "ceil" if scale < 1 else "floor"
            x = movement.take(x, x.like(_NEAREST[rounding](sources), ir.I32), axis)
    return x if x.element == element else x.apply(mhlo.RoundNearestEvenOp).to(element)


def _targets(
    x: Tensor, olds: Sequence[int], scales: Tensor | None, sizes: Tensor | None
) -> list[tuple[int, np.float32]]:
    """The new size and the scale of each axis."""
    given = [each for each in (scales, sizes) if each and each.size]
    if len(given) != 1 or given[0].size != len(olds):
        raise x.error(f"it needs either scales or sizes, for {len(olds)} axes")
    by_size, targets = given[0] is sizes, []
    for old, amount in zip(olds, given[0].known("scales").ravel().tolist(), strict=True):
        if (not by_size and amount == 1) or (by_size and amount == old):
            targets.append((old, np.float32(1)))
        elif not (0 < amount < 2**31 and old):
            raise x.error(f"cannot resize an axis of size {old} {'to' if by_size else 'by'} {amount}")
        elif by_size:
            targets.append((amount, np.float32(amount) / np.float32(int(old))))
        else:
            targets.append((int(np.float32(int(old)) * np.float32(amount)), np.float32(amount)))
    return targets
