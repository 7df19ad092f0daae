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
_SOURCES: dict[str, Callable[[Tensor, Tensor, int], Tensor]] = {
    "asymmetric": lambda at, scale, old: at / scale,
    "half_pixel": lambda at, scale, old: (at + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda at, scale, old: ((at + 0.5) / scale - 0.5) * ir.minimum(at.size - 1, 1),
    "align_corners": lambda at, scale, old: at * (old - 1) / ir.maximum(at.size - 1, 1),
}
# Up to here, float32 holds every integer.
_EXACT = 2**24
# To ONNX Runtime, a position this close to halfway is a tie.
_NEAR_A_TIE = 1e-6
_NEAREST: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": lambda at: at.apply(mhlo.FloorOp),
    "ceil": lambda at: at.apply(mhlo.CeilOp),
    "round_prefer_floor": lambda at: (at - 0.5 - _NEAR_A_TIE).apply(mhlo.CeilOp),
    "round_prefer_ceil": lambda at: (at + 0.5 + _NEAR_A_TIE).apply(mhlo.FloorOp),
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
        if scale is None:
            continue
        old, positions = x.shape[axis], movement.iota(x, [new], 0, ir.F32)
        sources = _SOURCES[coordinate_transformation_mode](positions, scale, old).to(ir.F64).clip(0, old - 1)
        if mode == "linear":
            x = movement.interpolate(x, sources, axis)
        else:
            rounding = nearest_mode if operator_set >= 11 else "ceil" if scale.known("scales") < 1 else "floor"
            x = movement.gather(x, _NEAREST[rounding](sources).to(ir.I32), axis)
    return x if x.element == element else x.apply(mhlo.RoundNearestEvenOp).to(element)


def _targets(
    x: Tensor, olds: Sequence[int], scales: Tensor | None, sizes: Tensor | None
) -> list[tuple[int, Tensor | None]]:
    """The new size of each axis, and its scale unless that is 1."""
    given = [each for each in (scales, sizes) if each and each.size]
    if len(given) != 1 or given[0].size != len(olds):
        raise x.error(f"it needs either scales or sizes, for {len(olds)} axes")
    by_size, targets = given[0] is sizes, list[tuple[int, Tensor | None]]()
    for old, amount in zip(olds, given[0].numbers("scales"), strict=True):
        if amount == (old if by_size else 1):
            targets.append((old, None))
        elif not (
            (ir.at_most(1, amount) if by_size else amount > 0) and ir.at_most(amount, 2**31 - 1) and ir.at_most(1, old)
        ):
            raise x.error(f"cannot resize an axis of size {old} {'to' if by_size else 'by'} {amount}")
        else:
            scale = x.like(amount, ir.F32)
            targets.append((amount, scale / old) if by_size else (_scaled(old, amount), scale))
    return targets


def _scaled(old: int, scale: float) -> int:
    """A free size needs a product that float32 does not round."""
    top, bottom = scale.as_integer_ratio()
    if not ir.is_fixed(old) and top <= 256 and ir.at_most(old * top, _EXACT):
        return old * top // bottom
    return int(np.float32(int(old)) * np.float32(scale))
