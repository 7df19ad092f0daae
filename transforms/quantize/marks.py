"""Lowers the marks of quantization, fake quantization and casts, to the arithmetic that they stand for."""

import math

import numpy as np

from qfuse import ir
from qfuse.backends.interpreter.evaluator import Evaluator
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.quant import casts
from qfuse.dialects.quant import ops_gen as quant
from qfuse.dialects.quant.grid import Grid, is_fake_quant
from qfuse.dialects.quant.semantics import dequantize, quantize, spec_of

_MARKS = quant.DcastOp | quant.QcastOp | quant.ScastOp | quant.FakeQuantOp | quant.RegionOp
_MOVES = mhlo.TransposeOp | mhlo.ReverseOp | mhlo.ReshapeOp

_AT_ONCE = 2**20


def gives_type_of(op: ir.Operation, value: ir.Value) -> bool:
    return op.results[0].type == value.type


def is_constant(value: ir.Value) -> bool:
    """Marks and changes of shape keep it one."""
    while value.constant is None and isinstance(op := value.owner, _MARKS | _MOVES) and len(op.operands) == 1:
        value = op.operands[0]
    return value.constant is not None


def real_constant(value: ir.Value) -> ir.Array | None:
    """The numbers in a constant, quantized or not. An axis along which they only repeat may have size 1."""
    if not is_constant(value):
        return None
    source = value.owner.input if isinstance(value.owner, quant.DcastOp) else value
    array, element = ir.compact(Evaluator().evaluate(source)), ir.element_type(source.type)
    return dequantize(array, element) if isinstance(element, ir.QuantizedType) else array


def integers_for(constant: ir.Value, like: ir.Value) -> ir.DenseElements:
    """The integers that stand for a constant in the quantized type of `like`."""
    integers = quantize(np.asarray(real_constant(constant)), spec_of(like))
    return ir.DenseElements.of(np.broadcast_to(integers, like.shape), spec_of(like).storage)


def expand_fake_quant(rewriter: ir.Rewriter, op: ir.Operation) -> ir.Value | None:
    if not is_fake_quant(op):
        return None
    real, grid = Tensor(rewriter, op.operands[0]), Grid.of(op)
    spec, source = grid.spec(real.rank), real.value.owner
    if isinstance(source, quant.DcastOp) and spec_of(source.input) == spec and not grid.is_empty.any():
        return real.value
    zero_points = np.reshape(spec.zero_points, grid.scale.shape)
    if real.constant is not None:
        stored = np.empty(real.shape, spec.dtype)
        # Each step makes a copy in floats, so many weights go a few rows at a time.
        step = max(_AT_ONCE // math.prod(real.shape[1:]), 1) if real.size > _AT_ONCE and spec.axis != 0 else 0
        for rows in (slice(row, row + step) for row in range(0, len(stored), step)) if step else [...]:
            stored[rows] = np.nan_to_num(grid.levels(real.constant[rows]) + zero_points).clip(*spec.limits)
        return casts.dcast(Tensor.of(rewriter, stored, spec)).value
    whole = grid.levels(real, lambda x: x.apply(mhlo.FloorOp)) + zero_points
    return casts.dcast(casts.scast(casts.saturate(whole, spec.limits, spec.storage), spec)).value


def expand_qcast(rewriter: ir.Rewriter, op: quant.QcastOp) -> ir.Value:
    """Not `mhlo.uniform_quantize`, which adds the zero point before it rounds."""
    real, spec = Tensor(rewriter, op.input), spec_of(op.result)
    scale = real.spread(spec.scales, spec.axis)
    zero_point = real.like(spec.zero_points, spec.storage).along(spec.axis or 0, real)
    return casts.scast(
        casts.quantize(casts.nan_as_least(real, spec.limits), scale, zero_point, spec.limits), spec
    ).value
