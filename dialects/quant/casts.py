"""Builds the casts of the quant dialect on traced tensors, and their arithmetic."""

from qfuse import ir
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.quant import ops_gen as quant
from qfuse.dialects.quant.semantics import spec_of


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


def quantize(real: Tensor, scale: Tensor, zero_point: Tensor, limits: tuple[int, int]) -> Tensor:
    """What `quant.qcast` does, with operands that broadcast."""
    whole = (real / scale).apply(mhlo.RoundNearestEvenOp)
    # float32 cannot hold the limits of a wider integer.
    whole = whole.to(ir.F64) if limits[1] >= 2**24 else whole
    return saturate(whole + zero_point.to(whole.element), limits, zero_point.element)
