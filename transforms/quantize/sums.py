"""Whether a convolution or a dot can sum the stored integers of its operands, and the spec of those sums."""

import numpy as np
from numpy.typing import ArrayLike

from qfuse import ir
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.quantized import channel_of
from qfuse.dialects.hlo.ranges import LARGE_SUM, sum_peak
from qfuse.dialects.hlo.requantization import peak_of
from qfuse.dialects.quant.semantics import centred, quantize
from qfuse.transforms.quantize.marks import real_constant
from qfuse.transforms.quantize.picking import Spec

Product = mhlo.ConvolutionOp | mhlo.DotOp | mhlo.DotGeneralOp
SCALES_IN_SUM = "the scale of its weights changes within a sum"


def headroom(op: ir.Operation, lhs: Spec, rhs: Spec, weights: ir.Value | None = None) -> int:
    """How much can be added to any sum within int32. Where the types leave little, constant weights may leave more."""
    peak = sum_peak(op, peak_of(lhs), peak_of(rhs))
    if peak >= LARGE_SUM and weights and (real := real_constant(weights)) is not None:
        peak = sum_peak(op, peak_of(lhs), centred(quantize(real, rhs), rhs))
    return ir.I32.limits[1] - peak


def is_normal(scales: ArrayLike, like: Spec) -> bool:
    limits = np.finfo(like.expressed.dtype)
    return bool(((np.asarray(scales) >= float(limits.tiny)) & (np.asarray(scales) <= float(limits.max))).all())


def spec_or_reason(op: ir.Operation, lhs: ir.Type, rhs: ir.Type, weights: ir.Value) -> Spec | str:
    if not (isinstance(lhs, Spec) and isinstance(rhs, Spec)):
        return f"its {'second' if isinstance(lhs, Spec) else 'first'} operand is not quantized"
    if lhs.axis is not None:
        return "its first operand has several scales"
    if (axis := None if rhs.axis is None else channel_of(op, rhs.axis)) is None and rhs.axis is not None:
        return SCALES_IN_SUM
    if ir.DYNAMIC in op.operands[1].shape or headroom(op, lhs, rhs, weights) < 0:
        return "its sums could overflow 32 bits"
    dtype = lhs.expressed.dtype
    if not is_normal(scales := float(dtype.type(lhs.scales[0])) * np.array(rhs.scales, dtype).astype(float), lhs):
        return f"the product of its scales is out of the range of {lhs.expressed}"
    return Spec(ir.I32, lhs.expressed, tuple(scales.astype(dtype).tolist()), (0,) * len(scales), axis)
