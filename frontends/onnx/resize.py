"""ONNX's Resize. Sizes and positions are worked out in float32, as ONNX Runtime and PyTorch do."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays import movement
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.frontends.onnx.sampling import cubic
from qfuse.frontends.onnx.shapes import distinct_axes
from qfuse.frontends.traced import Operators

OPERATORS = Operators()

Source = Literal[
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
# Where each output position lies in an input of `old` elements.
_SOURCES: dict[str, Callable[[Tensor, Tensor, int], Tensor]] = {
    "asymmetric": lambda at, scale, old: at / scale,
    "half_pixel": lambda at, scale, old: (at + 0.5) / scale - 0.5,
    "half_pixel_symmetric": lambda at, scale, old: (at + 0.5) / scale - 0.5 + (-(at.like(at.size) / scale) + old) / 2,
    "pytorch_half_pixel": lambda at, scale, old: ((at + 0.5) / scale - 0.5) * ir.minimum(at.size - 1, 1),
    "align_corners": lambda at, scale, old: at * (old - 1) / ir.maximum(at.size - 1, 1),
    "tf_half_pixel_for_nn": lambda at, scale, old: (at + 0.5) / scale,
}
# How far to each side an antialiasing filter may read.
_LONGEST_REACH = 256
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
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    coordinate_transformation_mode: Source = "half_pixel",
    nearest_mode: Literal["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"] = "round_prefer_floor",
    axes: Sequence[int] = (),
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    operator_set: int,
) -> Tensor:
    if operator_set < 11:
        scales, coordinate_transformation_mode = roi, "asymmetric"
    chosen, crops = distinct_axes(x, axes or range(x.rank)), coordinate_transformation_mode == "tf_crop_and_resize"
    olds = [x.shape[axis] for axis in chosen]
    targets = _targets(x, olds, scales, sizes)
    if sizes and sizes.size and keep_aspect_ratio_policy != "stretch":
        ratios = (np.float32(int(new)) / np.float32(int(old)) for old, (new, _) in zip(olds, targets, strict=True))
        ratio = (min if keep_aspect_ratio_policy == "not_larger" else max)(ratios)
        targets = [(math.floor(ratio * int(old) + 0.5), x.like(float(ratio), ir.F32)) for old in olds]
    if not crops and all(new == old for old, (new, _) in zip(olds, targets, strict=True)):
        return x
    # Integers are rounded once, at the end, as by `onnx.reference`. ONNX Runtime truncates them.
    element, masks = x.element, []
    x = x if mode == "nearest" or x.is_float else x.to(ir.F32 if element.dtype.itemsize < 4 else ir.F64)
    for index, (axis, (new, scale)) in enumerate(zip(chosen, targets, strict=True)):
        old, positions = x.shape[axis], movement.iota(x, [new], 0, ir.F32)
        if crops:
            sources = _cropped(positions, roi, index, len(chosen), old)
            masks.append((axis, sources.clip(0, old - 1).compare("EQ", sources)))
        elif scale is None:
            continue
        else:
            sources = _SOURCES[coordinate_transformation_mode](positions, scale, old)
        within = sources.to(ir.F64).clip(0, old - 1)
        shrink = min(float(scale.known("scales")), 1) if antialias and scale else 1
        if mode == "nearest":
            rounding = (
                nearest_mode if operator_set >= 11 else "ceil" if scale and scale.known("scales") < 1 else "floor"
            )
            x = movement.gather(x, _NEAREST[rounding](within).to(ir.I32), axis)
        elif mode == "linear" and shrink == 1:
            x = movement.interpolate(x, within, axis)
        else:
            x = _filtered(x, sources, axis, shrink, cubic_coeff_a if mode == "cubic" else None, exclude_outside)
    for axis, is_inside in masks:
        x = is_inside.along(axis, x).select(x, x.like(extrapolation_value, ir.F32).to(x.element))
    return x if x.element == element else x.apply(mhlo.RoundNearestEvenOp).to(element)


@OPERATORS.of("Upsample")
def upsample(x: Tensor, scales: Tensor | list[float], *, mode: Literal["nearest", "linear"] = "nearest") -> Tensor:
    return resize(x, x.like(scales, ir.F32), mode=mode, operator_set=10)


def _cropped(at: Tensor, roi: Tensor | None, index: int, count: int, old: int) -> Tensor:
    if not roi:
        raise at.error("its input 'roi' is missing")
    start, end = movement.unstack(roi.to(ir.F32), 2 * count, 0)[index::count]
    if at.size == 1:
        return ((start + end) * 0.5 * (old - 1)).reshape([1])
    return start * (old - 1) + at * (end - start) * (old - 1) / (at.size - 1)


def _filtered(x: Tensor, sources: Tensor, axis: int, shrink: float, a: float | None, exclude_outside: int) -> Tensor:
    """Sums neighbours by a cubic filter with the coefficient `a`, or else a triangle, that is 1 / `shrink` as wide."""
    if (reach := math.ceil((1 if a is None else 2) / max(shrink, 1e-9))) > _LONGEST_REACH:
        raise x.error(f"unsupported antialiasing by a scale as small as {shrink}")
    floor, taps = sources.apply(mhlo.FloorOp), []
    for offset in range(1 - reach, reach + 1):
        index, distance = (floor + offset).clip(0, x.shape[axis] - 1), (floor - sources + offset) * shrink
        weight = (-distance.apply(mhlo.AbsOp) + 1).maximum(0) if a is None else cubic(distance, a)
        taps.append((index, index.compare("EQ", floor + offset).select(weight, 0) if exclude_outside else weight))
    total = functools.reduce(operator.add, (weight for _, weight in taps))
    parts = ((movement.gather(x, index.to(ir.I32), axis), (weight / total).to(x.element)) for index, weight in taps)
    return functools.reduce(operator.add, (values * weight.along(axis, values) for values, weight in parts))


def _targets(
    x: Tensor, olds: Sequence[int], scales: Tensor | None, sizes: Tensor | None
) -> list[tuple[int, Tensor | None]]:
    """The new size of each axis, and its scale unless that is 1."""
    given = [each for each in (scales, sizes) if each and each.size]
    if len(given) != 1 or given[0].size != len(olds):
        raise x.error(f"it needs either scales or sizes, for {len(olds)} axes")
    by_size, targets = given[0] is sizes, list[tuple[int, Tensor | None]]()
    for old, amount in zip(olds, given[0].numbers("sizes" if by_size else "scales"), strict=True):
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
