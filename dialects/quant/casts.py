"""Builds the casts of the quant dialect on traced tensors, and their arithmetic."""

import math

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.trace import repeated_constant
from qfuse.dialects.quant import ops_gen as quant
from qfuse.dialects.quant.semantics import spec_of

# From finite operands, these may give NaN or infinity.
_MAKING_NAN = (
    mhlo.SqrtOp,
    mhlo.RsqrtOp,
    mhlo.LogOp,
    mhlo.LogPlusOneOp,
    mhlo.PowerOp,
    mhlo.RemainderOp,
    mhlo.ExponentialOp,
    mhlo.ExponentialMinusOneOp,
)


def qcast(real: Tensor, spec: ir.QuantizedType) -> Tensor:
    return real.emit(quant.QcastOp(real.value, ir.with_element(real.value.type, spec)))


def dcast(x: Tensor) -> Tensor:
    return x.emit(quant.DcastOp(x.value, ir.with_element(x.value.type, spec_of(x.value).expressed)))


def scast(x: Tensor, element: ir.Type) -> Tensor:
    """The same integers, with or without a quantized type."""
    if x.constant is not None:
        return Tensor.of(x.builder, x.constant, element)
    source = x.value.owner
    if isinstance(source, quant.ScastOp) and ir.element_type(source.input.type) == element:
        return Tensor(x.builder, source.input)
    return x.emit(quant.ScastOp(x.value, ir.with_element(x.value.type, element)))


def stored(x: Tensor) -> Tensor:
    return scast(x, spec_of(x.value).storage)


def saturate(whole: Tensor, limits: tuple[int, int], storage: ir.Type) -> Tensor:
    """Floats that hold whole numbers, as integers within limits. NaN counts as a stored 0."""
    stored = whole.to(storage)
    return stored if isinstance(storage, ir.IntegerType) and limits == storage.limits else stored.clip(*limits)


def _may_be_nan(value: ir.Value) -> bool:
    """Sums and products of dequantized values cannot. Their kernels stay in the form that later passes know."""
    pending, seen = [value], set()
    while pending:
        if (value := pending.pop()) in seen or not isinstance(ir.element_type(value.type), ir.FloatType):
            continue
        seen.add(value)
        if value.constant is not None:
            if not np.isfinite(ir.compact(value.constant)).all():
                return True
        elif (
            not isinstance(op := value.owner, ir.Operation)
            or isinstance(op, _MAKING_NAN)
            or (isinstance(op, mhlo.DivideOp) and ((by := repeated_constant(op.rhs)) is None or not by.all()))
        ):
            return True
        else:
            pending += op.operands
    return False


def nan_as_least(real: Tensor, limits: tuple[int, int]) -> Tensor:
    """Comes before `quantize`, which by itself stores NaN as 0."""
    if limits[0] == 0 or not _may_be_nan(real.value):
        return real
    return real.compare("EQ", real).select(real, -math.inf)


def quantize(real: Tensor, scale: Tensor, zero_point: Tensor, limits: tuple[int, int]) -> Tensor:
    """What `quant.qcast` does to numbers, with operands that broadcast."""
    whole = (real / scale).apply(mhlo.RoundNearestEvenOp)
    # float32 cannot hold the limits of a wider integer.
    whole = whole.to(ir.F64) if limits[1] >= 2**24 else whole
    return saturate(whole + zero_point.to(whole.element), limits, zero_point.element)
