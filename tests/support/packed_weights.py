"""ONNX models whose weights have few bits, each with the real values that those stand for."""

import numpy as np
import onnx

from tests.support.onnx_builder import Graph

INT4, UINT4, UINT8 = onnx.TensorProto.INT4, onnx.TensorProto.UINT4, onnx.TensorProto.UINT8
# The type, the bits, whether it has zero points, the shape, the axis that is gathered and the one that has blocks.
GATHERS = [
    (INT4, 4, False, (20, 48), 0, 1),
    (INT4, 4, True, (20, 41), 0, 1),
    (UINT4, 4, True, (40, 6), 0, 0),
    (INT4, 4, True, (32, 7, 4), 1, 0),
    (UINT8, 4, False, (20, 64), 0, 1),
    (UINT8, 4, True, (20, 48), 0, 1),
    (UINT8, 8, True, (20, 40), 0, 1),
]


def packed(values, bits):
    """Along the last axis, from the low bits up."""
    each = 8 // bits
    values = np.pad(values % 2**bits, [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % each)])
    return (values.reshape(*values.shape[:-1], -1, each) << np.arange(each) * bits).sum(-1).astype(np.uint8)


def nibbles(graph, type, *shape):
    """A new initializer's name, and its values."""
    name = f"c{len(graph.initializers)}"
    values = np.random.default_rng(shape).integers(0, 16, shape) - 8 * (type == INT4)
    data = packed(values.ravel(), 4).tobytes()
    graph.initializers.append(onnx.TensorProto(name=name, data_type=type, dims=shape, raw_data=data))
    return name, values


def matmul_n_bits(shape, width, bits, block, zeros, /, **changes):
    """The bias is the last row of the real values."""
    graph, rng, count = Graph(), np.random.default_rng(bits), -(-shape[-1] // block)
    stored = rng.integers(0, 2**bits, (width, count, block))
    scale, bias = (rng.uniform(-1, 1, each).astype(np.float32) for each in ((width, count), width))
    zero = rng.integers(0, 2**bits, scale.shape) if zeros else np.full(scale.shape, 2 ** (bits - 1))
    zero = (zero + 0.25).astype(np.float32) if zeros == "float" else zero
    given = packed(zero, bits) if zeros == "packed" else zero if zeros else ""
    attributes = {"K": shape[-1], "N": width, "bits": bits, "block_size": block, "domain": "com.microsoft"} | changes
    y = graph.MatMulNBits(graph.input(shape), packed(stored, bits), scale, given, "", bias, **attributes)
    real = ((stored - zero[..., None]) * scale[..., None]).reshape(width, -1).T[: shape[-1]]
    return graph.bytes(y), np.vstack([real, bias])


def gather(type, bits, has_zeros, shape, along, axis):
    """The model takes indices of shape [2, 3]. Also gives the axis that they index."""
    graph, rng = Graph(), np.random.default_rng(bits)
    coarse = [-(-size // 16) if each == axis else size for each, size in enumerate(shape)]

    def numbers(shape):
        values = rng.integers(0, 2**bits, shape)
        return (packed(values, bits), values) if type == UINT8 else nibbles(graph, type, *shape)

    (data, values), scale = numbers(shape), rng.uniform(-1, 1, coarse).astype(np.float32)
    zero, zeros = numbers(coarse) if has_zeros else ("", np.full(coarse, 2 ** (bits - 1) * (type == UINT8)))
    attributes = {"bits": bits, "block_size": 16, "gather_axis": along, "quantize_axis": axis}
    y = graph.GatherBlockQuantized(
        data, graph.input([2, 3], np.int64), scale, zero, domain="com.microsoft", **attributes
    )
    blocks = np.arange(shape[axis]) // 16
    return graph.bytes(y), (values - zeros.take(blocks, axis)) * scale.take(blocks, axis), along
