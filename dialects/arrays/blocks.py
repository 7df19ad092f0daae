"""Moves blocks of pixels into the batch or the channels, which are last, and back."""

import itertools
import math
from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects.arrays import movement
from qfuse.dialects.arrays.movement import Pads
from qfuse.dialects.arrays.tensor import Tensor, TensorT
from qfuse.dialects.picked import Picked


def _pixels(x: Tensor, blocks: Sequence[int]) -> tuple[int, ...]:
    if min(blocks, default=0) < 1 or len(blocks) >= x.rank:
        raise x.error(f"a tensor of rank {x.rank} cannot have blocks of {list(blocks)}")
    return x.shape[1 : len(blocks) + 1]


def interleaved(first: Sequence[int], second: Sequence[int]) -> list[int]:
    return list(itertools.chain(*zip(first, second, strict=True)))


def space_to_batch(x: TensorT, blocks: Sequence[int], pads: Pads, fill: float) -> TensorT:
    count, rest = len(_pixels(x, blocks)), x.shape[len(blocks) + 1 :]
    x = movement.pad(x, [(0, 0), *pads, *[(0, 0)] * len(rest)], fill)
    batch, cells = x.shape[0], [size // block for size, block in zip(x.shape[1:], blocks, strict=False)]
    x = x.reshape([batch, *interleaved(cells, blocks), math.prod(rest)])
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]
    return x.transpose(order).reshape([math.prod(blocks) * batch, *cells, *rest])


def batch_to_space(x: TensorT, blocks: Sequence[int], crops: Pads) -> TensorT:
    cells, count, rest = _pixels(x, blocks), len(blocks), x.shape[len(blocks) + 1 :]
    batch, pixels = x.shape[0] // math.prod(blocks), [size * block for size, block in zip(cells, blocks, strict=True)]
    order = [count, *interleaved(range(count + 1, 2 * count + 1), range(count)), 2 * count + 1]
    x = x.reshape([*blocks, batch, *cells, math.prod(rest)]).transpose(order).reshape([batch, *pixels, *rest])
    cut = x.counted([(0, 0), *crops, *[(0, 0)] * len(rest)], x.rank, "pairs of crops")
    if not all(ir.at_most(sum(pair), size) for pair, size in zip(cut, x.shape, strict=True)):
        raise x.error(f"cannot crop {list(x.shape)} by {list(crops)}")
    return movement.pick(x, [Picked(pair[0], size - sum(pair)) for pair, size in zip(cut, x.shape, strict=True)])


def space_to_depth(x: TensorT, blocks: Sequence[int]) -> TensorT:
    cells = [size // block for size, block in zip(_pixels(x, blocks), blocks, strict=True)]
    batch, depth, count = x.shape[0], x.shape[-1], len(blocks)
    x = x.reshape([batch, *interleaved(cells, [*blocks[:-1], blocks[-1] * depth])])
    order = [0, *range(1, 2 * count, 2), *range(2, 2 * count + 1, 2)]
    return x.transpose(order).reshape([batch, *cells, math.prod(blocks) * depth])


def depth_to_space(x: TensorT, blocks: Sequence[int]) -> TensorT:
    batch, cells, depth, count = x.shape[0], _pixels(x, blocks), x.shape[-1] // math.prod(blocks), len(blocks)
    x = x.reshape([batch, *cells, *blocks[:-1], blocks[-1] * depth])
    x = x.transpose([0, *interleaved(range(1, count + 1), range(count + 1, 2 * count + 1))])
    return x.reshape([batch, *(size * block for size, block in zip(cells, blocks, strict=True)), depth])
