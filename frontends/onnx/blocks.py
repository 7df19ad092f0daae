"""ONNX Runtime's operators on weights of few bits, which have a scale and a zero point for each block."""

from typing import Literal

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays import movement, products, reductions
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.quant import casts
from qfuse.frontends.onnx.quantized import dequantize_blocks
from qfuse.frontends.packed import unpacked
from qfuse.frontends.traced import Operators
from qfuse.ir.limits import RANK

OPERATORS = Operators()


def _unpacked(x: Tensor, bits: int, count: int) -> Tensor:
    """The first `count` numbers in the bytes of the last axis, from the low bits up."""
    if x.like(x, ir.UI8).of_rank(1).shape[-1] != -(-count * bits // 8):
        raise x.error(f"a tensor of shape {list(x.shape)} does not have rows of {count} numbers of {bits} bits")
    if bits == 8:
        return x
    if x.constant is not None:
        return x.like(unpacked(x.constant, bits)[..., :count])
    numbers = x.reshape([*x.shape, 1]).apply(mhlo.ShiftRightLogicalOp, range(0, 8, bits)).apply(mhlo.AndOp, 2**bits - 1)
    return movement.cut(
        numbers.reshape([*x.shape[:-1], x.shape[-1] * 8 // bits]), [slice(None)] * (x.rank - 1) + [slice(count)]
    )


def _block_count(x: Tensor, size: int, block_size: int) -> int:
    if block_size < 16 or block_size & (block_size - 1):
        raise x.error(f"a block's size must be a power of 2 from 16 on, not {block_size}")
    return -(-size // block_size)


def _rounded_to_bytes(x: Tensor, block_size: int) -> Tensor:
    """The greatest magnitude in each block of a row becomes 127."""
    blocks = x.reshape([*x.shape[:-1], x.shape[-1] // block_size, block_size])
    scales = reductions.maximum(blocks.apply(mhlo.AbsOp), [x.rank], False) / 127
    scales = scales.broadcast_to(blocks.shape, range(x.rank))
    stored = casts.saturate((blocks / scales).apply(mhlo.RoundNearestEvenOp), ir.I8.limits, ir.I8)
    return (stored.to(x.element) * scales).reshape(x.shape)


@OPERATORS.of("com.microsoft.MatMulNBits")
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: Literal[0, 1, 2, 3, 4] = 0,
    weight_prepacked: Literal[0] = 0,
) -> Tensor:
    """`accuracy_level` is the least that will do. Only 4, for bytes, is faster here than float32."""
    if g_idx:
        raise a.error("unsupported input: 'g_idx'")
    if min(K, N) < 1 or not ir.agree(a.of_rank(1).shape[-1], K):
        raise a.error(f"cannot multiply {list(a.shape)} by weights of {[K, N]}")
    count = _block_count(a, K, block_size)
    stored = _unpacked(b.reshape([N, count * block_size * bits // 8]), bits, count * block_size)
    if zero_points and not zero_points.is_float:
        zero_points = _unpacked(zero_points.reshape([N, -1]), bits, count)
    zeros = zero_points.reshape([N, count]) if zero_points else stored.like(2 ** (bits - 1))
    weights = dequantize_blocks(stored, scales.reshape([N, count]), zeros, 1, block_size)
    # The last block is stored whole.
    a = movement.pad(a, [(0, 0)] * (a.rank - 1) + [(0, -K % block_size)], 0)
    if accuracy_level == 4 and not zeros.is_float and a.rank < RANK:
        a = _rounded_to_bytes(a, block_size)
    y = products.matmul(a, weights, transpose_b=True)
    return y + bias.reshape([N]) if bias else y


@OPERATORS.of("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Only what is gathered is unpacked. An index that is out of range gives zeros."""
    along, axis, is_packed = data.axis(gather_axis), data.axis(quantize_axis), data.element == ir.UI8
    if not is_packed and getattr(data.element, "width", 0) != 4:
        raise data.error(f"unsupported quantized type {data.element}")
    if is_packed and bits < 8 and (along or not axis == data.rank - 1 > 0):
        raise data.error("packed bytes must be gathered along the first axis, and quantized along the last")
    shape = [*data.shape[:-1], data.shape[-1] * 8 // bits] if is_packed else data.shape
    if scales.shape != (wanted := movement.replaced(shape, axis, _block_count(data, shape[axis], block_size))):
        raise data.error(f"expected scales of shape {list(wanted)}, but got {list(scales.shape)}")
    zeros = data.like(zero_points or 2 ** (bits - 1) * is_packed)
    zeros = _unpacked(zeros, bits, wanted[-1]) if is_packed and zero_points else zeros
    indices = indices.to(ir.I64) if indices.element == ir.I32 else indices
    inside = indices.clip(-shape[along], shape[along] - 1)
    picked = inside.compare("LT", 0).select(inside + shape[along], inside)
    if not is_packed and along < data.rank - 1 and shape[-1] % 2 == 0:
        # With 8 added, signed numbers pack as the others do.
        offset, table = 8 * (data.element.dtype.kind == "i"), data.known("data")
        pairs = (table.view(np.uint8) + np.uint8(offset)).reshape(*shape[:-1], shape[-1] // 2, 2)
        data, zeros, bits = data.like(pairs[..., 0] | pairs[..., 1] << 4, ir.UI8), zeros.to(ir.I8) + offset, 4
    rows = movement.take(data, picked, along, from_end=False)
    rows = _unpacked(rows, bits, shape[-1]) if data.element == ir.UI8 and bits < 8 else rows
    places = picked / block_size if along == axis else picked
    scales = movement.gather(scales, places, along)
    zeros = movement.gather(zeros.broadcast_to(wanted), places, along) if zero_points else zeros
    if along == axis:
        y = (rows.to(ir.F32) - zeros.to(ir.F32)) * scales
    else:
        y = dequantize_blocks(rows, scales, zeros, axis + (indices.rank - 1) * (axis > along), block_size)
    is_inside = inside.compare("EQ", indices).broadcast_to(y.shape, range(along, along + indices.rank))
    return is_inside.select(y, 0)
