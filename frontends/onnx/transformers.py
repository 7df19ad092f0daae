"""The fused operators that ONNX Runtime's optimizer writes, as the plain layers that they stand for."""

import math
from collections.abc import Sequence
from typing import Literal, Unpack

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays import activations, indexing, movement, products, reductions
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.frontends.onnx import arithmetic, layers, quantized
from qfuse.frontends.onnx.arithmetic import gelu
from qfuse.frontends.onnx.indexing import counting
from qfuse.frontends.traced import Operators

_LOWEST = float(np.finfo(np.float32).min)
_FILTER = -10000.0

OPERATORS = Operators(
    {
        "SimplifiedLayerNormalization": lambda x, scale, *, axis=-1, epsilon=1e-5, stash_type=1: (
            layers.rms_normalization(x, scale, axis=axis, epsilon=epsilon)
        ),
        "com.microsoft.BiasGelu": lambda x, bias: gelu(x + bias),
        "com.microsoft.QuickGelu": lambda x, *, alpha=1.702: x * (x * alpha).apply(mhlo.LogisticOp),
    }
)


def _plus(x: Tensor, other: Tensor | None) -> Tensor:
    return x + other if other else x


@OPERATORS.of("com.microsoft.FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(_plus(x, bias), approximate="tanh")


@OPERATORS.of("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    a, b = (movement.move_axis(x, 0, -2) if moved else x for x, moved in ((a, transBatchA), (b, transBatchB)))
    y = products.matmul(a, b, bool(transA) and a.rank > 1, bool(transB))
    return y if alpha == 1 else y * alpha


def _activated(x: Tensor, name: str, parameters: Sequence[float | None]) -> Tensor:
    if name == "Clip":
        return x.clip(*x.counted([each for each in parameters if each is not None], 2, "bounds"))
    if name not in ("Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Elu", "Selu", "Softplus"):
        raise x.error(f"unsupported activation {name!r}")
    function = arithmetic.OPERATORS[name]
    given = zip(function.__kwdefaults__ or (), parameters, strict=False)
    y: Tensor = function(x, **{key: value for key, value in given if value is not None})
    return y


@OPERATORS.of("com.microsoft.FusedConv")
def fused_convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    group: int = 1,
    **attributes: Unpack[layers.WindowAttributes],
) -> Tensor:
    y = _plus(layers.convolution(x, w, bias, group=group, **attributes), residual)
    return _activated(y, activation, activation_params) if activation else y


@OPERATORS.of("com.microsoft.FusedGemm")
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = layers.gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(y, activation, [activation_alpha, activation_gamma if activation == "Selu" else activation_beta])


@OPERATORS.of("com.microsoft.SkipLayerNormalization")
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> Sequence[Tensor]:
    total = _plus(x, bias) + skip
    return *layers.layer_normalization(total, gamma, beta, epsilon=epsilon), total


@OPERATORS.of("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> Sequence[Tensor | None]:
    total = _plus(x, bias) + skip
    return layers.rms_normalization(total, gamma, epsilon=epsilon), None, None, total


def _embedded(
    ids: Sequence[Tensor | None], tables: Sequence[Sequence[Tensor | None]], mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The sum of the rows for words, positions and segments, and each sample's length.

    A table that is quantized comes with its scale and its zero point.
    """
    words, positions, segments = ids
    assert words
    positions, total = positions or counting(words, words.of_rank(2, 2).shape, 1), None
    for indices, (table, *parameters) in zip((words, positions, segments), tables, strict=True):
        if indices and table:
            rows = movement.take(table, indices, 0, from_end=False)
            total = _plus(_dequantized(rows, *parameters) if parameters else rows, total)
    assert total
    counted = mask.compare("EQ", 1).to(ir.I32) if mask else words.like(0, ir.I32).broadcast_to(words.shape)
    return total, reductions.total(counted, [1], False)


def _dequantized(x: Tensor, scale: Tensor | None = None, zero_point: Tensor | None = None) -> Tensor:
    if not scale or not zero_point:
        raise x.error("each of its tables needs a scale and a zero point")
    return (x.to(ir.F32) - zero_point.to(ir.F32)) * scale


@OPERATORS.of("com.microsoft.EmbedLayerNormalization")
def embed(
    word_ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Literal[0, 1] = 1,
) -> Sequence[Tensor]:
    total, lengths = _embedded([word_ids, position_ids, segment_ids], [[words], [positions], [segments]], mask)
    return layers.layer_normalization(total, gamma, beta, epsilon=epsilon)[0], lengths, total


@OPERATORS.of("com.microsoft.QEmbedLayerNormalization")
def quantized_embed(
    word_ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    *parameters: Tensor | None,
    epsilon: float = 1e-12,
) -> Sequence[Tensor]:
    words.counted(parameters, 10, "scales and zero points")
    tables = list(zip((words, positions, segments), parameters, parameters[5:], strict=False))
    total, lengths = _embedded([word_ids, None, segment_ids], tables, mask)
    gamma, beta = _dequantized(gamma, *parameters[3::5]), _dequantized(beta, *parameters[4::5])
    return layers.layer_normalization(total, gamma, beta, epsilon=epsilon)[0], lengths


def _in_heads(x: Tensor, heads: int) -> Tensor:
    """From [batch, length, heads * size] to [batch, heads, length, size]."""
    batch, length, width = x.of_rank(3, 3).shape
    if heads < 1 or (ir.is_fixed(width) and width % heads):
        raise x.error(f"it cannot have {heads} heads in {width} features")
    return x.reshape([batch, length, heads, width // heads]).transpose([0, 2, 1, 3])


def _joined(x: Tensor) -> Tensor:
    batch, heads, length, size = x.shape
    return x.transpose([0, 2, 1, 3]).reshape([batch, length, heads * size])


def _by_group(x: Tensor, shared: Tensor, transpose: bool) -> Tensor:
    """Several heads in a row may share one of `shared`."""
    (batch, groups, *matrix), heads = shared.of_rank(4, 4).shape, x.shape[1]
    if groups != heads:
        repeated = movement.unsqueeze(shared, [2]).broadcast_to([batch, groups, heads // max(groups, 1), *matrix])
        shared = repeated.reshape([batch, heads, *matrix])
    return products.matmul(x, shared, False, transpose)


def _scores(q: Tensor, k: Tensor, scale: float) -> Tensor:
    return _by_group(q, k, True) * (scale or 1 / math.sqrt(max(q.shape[3], 1)))


def _is_visible(mask: Tensor, shape: Sequence[int]) -> Tensor:
    """A mask has a flag for each key, or for each query and key, or else the ends of the keys and then their starts."""
    batch, _, length, total = shape
    if mask.of_rank(1, 3).rank > 1:
        return mask.reshape([batch, 1, length if mask.rank == 3 else 1, total]).compare("GT", 0)
    keys, has_starts = counting(mask, shape, 3), mask.size != batch and mask.size == 2 * batch
    ends, *starts = movement.split_evenly(
        mask.to(ir.I64).reshape([batch * (1 + has_starts), 1, 1, 1]), 1 + has_starts, 0
    )
    return keys.compare("LT", ends).apply(mhlo.AndOp, keys.compare("GE", starts[0] if starts else 0))


def _attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, bias: Tensor | None, scale: float, filter: float, causal: int
) -> Tensor:
    scores = _plus(_scores(q, k, scale), bias).of_rank(4, 4)
    if mask:
        scores += _is_visible(mask, scores.shape).select(scores.like(0), filter)
    if causal:
        queries, keys = (counting(q, scores.shape, axis) for axis in (2, 3))
        scores = keys.compare("LE", queries + (k.shape[2] - q.shape[2])).select(scores, _LOWEST)
    return _joined(_by_group(activations.softmax(scores), v, False))


def _with_past(qkv: Tensor, sizes: Sequence[int], heads: int, past: Tensor | None) -> Sequence[Tensor]:
    is_even = len(set(qkv.counted(sizes, 3, "sizes"))) == 1 and 3 * sizes[0] == qkv.of_rank(3).shape[2]
    if is_even and heads > 0 and sizes[0] % heads == 0:
        # Whole heads are read where they lie. A part that is reshaped must be copied first.
        q, *new = movement.split_evenly(_in_heads(qkv, 3 * heads), 3, 1)
    else:
        q, *new = (_in_heads(part, heads) for part in movement.split(qkv, sizes, -1))
    olds = movement.unstack(past, 2, 0) if past else []
    return q, *([movement.concatenate(pair, 2) for pair in zip(olds, new, strict=True)] if past else new)


def _present(k: Tensor, v: Tensor) -> Tensor | None:
    return movement.stack([k, v], 0) if k.shape == v.shape else None


@OPERATORS.of("com.microsoft.Attention")
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    mask_filter_value: float = _FILTER,
    unidirectional: int = 0,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
) -> Sequence[Tensor | None]:
    qkv = _plus(products.matmul(x, weights), bias)
    q, k, v = _with_past(qkv, qkv_hidden_sizes or [qkv.of_rank(3).shape[2] // 3] * 3, num_heads, past)
    return _attend(q, k, v, mask, attention_bias, scale, mask_filter_value, unidirectional), _present(k, v)


@OPERATORS.of("com.microsoft.QAttention")
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = _FILTER,
    unidirectional: int = 0,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
) -> Sequence[Tensor | None]:
    qkv = quantized.matmul_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    q, k, v = _with_past(qkv, [qkv.of_rank(3).shape[2] // 3] * 3, num_heads, past)
    return _attend(q, k, v, mask, None, scale, mask_filter_value, unidirectional), _present(k, v)


@OPERATORS.of("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_k: Tensor | None = None,
    past_v: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = _FILTER,
    unidirectional: int = 0,
) -> Sequence[Tensor]:
    """Keys and values that come in heads, as a decoder keeps those of its encoder, have their bias already."""
    size = q.of_rank(3, 3).shape[2]
    biases = movement.split(bias, [size, size, bias.size - 2 * size], 0) if bias else [None] * 3
    q, k, v = (
        x if x.rank == 4 else _in_heads(_plus(x, own), num_heads) for x, own in zip((q, k, v), biases, strict=True)
    )
    k, v = (movement.concatenate([old, new], 2) if old else new for old, new in ((past_k, k), (past_v, v)))
    return _attend(q, k, v, mask, attention_bias, scale, mask_filter_value, unidirectional), k, v


def _rotated(x: Tensor, positions: Tensor, tables: Sequence[Tensor], interleaved: int) -> Tensor:
    """Turns pairs of each head's first features by the angles of their positions, which are [batch or 1, length]."""
    cos, sin = (movement.unsqueeze(movement.take(table.of_rank(2, 2), positions, 0, False), [1]) for table in tables)
    *outer, size = x.shape
    pairs, axis = cos.shape[-1], -1 if interleaved else -2
    turned, rest = movement.split(x, [2 * pairs, size - 2 * pairs], 3)
    a, b = movement.split(turned.reshape([*outer, *((pairs, 2) if interleaved else (2, pairs))]), [1, 1], axis)
    cos, sin = (movement.unsqueeze(each, [axis]) for each in (cos, sin))
    turned = movement.concatenate([a * cos - b * sin, b * cos + a * sin], axis).reshape(turned.shape)
    return movement.concatenate([turned, rest], 3)


@OPERATORS.of("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: Literal[0] = 0,
    scale: Literal[1] = 1,
) -> Tensor:
    """A single position is that of the first token."""
    width = 2 * cos.of_rank(2, 2).shape[1]
    if rotary_embedding_dim not in (0, width):
        raise x.error(f"unsupported tables for {width} features with a rotary_embedding_dim of {rotary_embedding_dim}")
    heads = x if x.rank == 4 else _in_heads(x, num_heads or x.of_rank(3).shape[2] // max(width, 1))
    if positions.size == 1:
        positions = positions.reshape([1, 1]) + counting(x, heads.shape[:3], 2)
    y = _rotated(heads, positions.of_rank(2, 2), [cos, sin], interleaved)
    return y if x.rank == 4 else _joined(y)


@OPERATORS.of("com.microsoft.GroupQueryAttention")
def group_query_attention(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_k: Tensor | None,
    past_v: Tensor | None,
    last_positions: Tensor,
    total_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
) -> Sequence[Tensor]:
    """Each sample's new keys and values follow its own past, which may be shorter than the cache."""
    if k and v:
        q, k, v = _in_heads(q, num_heads), _in_heads(k, kv_num_heads), _in_heads(v, kv_num_heads)
    else:
        q, k, v = movement.split(_in_heads(q, num_heads + 2 * kv_num_heads), [num_heads, kv_num_heads, kv_num_heads], 1)
    batch, _, length, _ = q.shape
    (total,) = q.counted(q.integers(total_length, "count"), 1, "total length")
    starts = (last_positions.to(ir.I64).reshape([batch]) + (1 - length)).maximum(0)
    places = starts.reshape([batch, 1]) + counting(q, [length], 0)
    if do_rotary:
        if not (cos and sin):
            raise q.error("its do_rotary needs tables of cosines and sines")
        q, k = (_rotated(each, position_ids or places, [cos, sin], rotary_interleaved) for each in (q, k))

    def cached(new: Tensor, past: Tensor | None) -> Tensor:
        if not past:
            return new
        room = length if ir.agree(total, past.of_rank(4, 4).shape[2] + length) else ir.maximum(total - past.shape[2], 0)
        return indexing.insert_in_samples(movement.pad(past, [(0, 0), (0, 0), (0, room), (0, 0)], 0), new, starts, 2)

    k, v = cached(k, past_k), cached(v, past_v)
    scores = _scores(q, k, scale)
    scores = _plus((scores / softcap).apply(mhlo.TanhOp) * softcap if softcap > 0 else scores, attention_bias)
    age = places.reshape([batch, 1, length, 1]) - counting(q, scores.shape, 3)
    is_seen = age.compare("EQ", age.clip(0, local_window_size - 1) if local_window_size >= 0 else age.maximum(0))
    scores = is_seen.select(scores, _LOWEST)
    if not head_sink and smooth_softmax != 1:
        return _joined(_by_group(activations.softmax(scores), v, False)), k, v
    # A sink is one more score, with no value.
    sinks = (head_sink.reshape([num_heads, 1, 1]) if head_sink else q.like(0)).broadcast_to([*scores.shape[:3], 1])
    weights, _ = movement.split(activations.softmax(movement.concatenate([scores, sinks], 3)), [k.shape[2], 1], 3)
    return _joined(_by_group(weights, v, False)), k, v
