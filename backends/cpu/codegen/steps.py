"""Flattens a reduction into steps, each of which takes one group of neighbouring activations, and those into chunks.

A loop runs over the chunks, so windows, dilation, channel blocks and unused inputs all come down to a list of offsets.
For a window of 2 x 2 pixels, 4 channels and rows 40 bytes apart, with groups of 4:

    steps     0  4  40  44
    chunks    starts [0, 40], each with the offsets [0, 4]
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qfuse import ir


class Chunks(NamedTuple):
    """`steps` has a row of step numbers for each chunk. They lie `offsets` after the chunk's entry of `starts`."""

    steps: ir.Array
    starts: list[int]
    offsets: list[int]

    @staticmethod
    def of(starts: Sequence[int], order: ir.Array, length: int) -> "Chunks | None":
        """None unless all chunks of this length are alike."""
        if len(order) % length:
            return None
        rows = np.take(starts, order).reshape(-1, length)
        offsets = rows - rows[:, :1]
        alike = (offsets == offsets[0]).all()
        return Chunks(order.reshape(-1, length), rows[:, 0].tolist(), offsets[0].tolist()) if alike else None


def in_order(starts: Sequence[int], lengths: Sequence[int]) -> Chunks:
    """Chunks of the first of these lengths that works, or else of single steps."""
    order = np.arange(len(starts))
    if not starts:
        return Chunks(order, [], [])
    return next(filter(None, (Chunks.of(starts, order, length) for length in (*lengths, 1))))


def along_rows(starts: Sequence[int], stride: int, taps: int) -> Chunks | None:
    """Each chunk has the same channels of neighbouring pixels, so that a tile's outputs share what it loads."""
    chunks = Chunks.of(starts, np.lexsort(np.array([starts, np.mod(starts, stride)])), taps) if starts else None
    return chunks if chunks and chunks.offsets == list(range(0, taps * stride, stride)) else None


def group_offsets(offsets: ir.Array, length: int) -> tuple[list[int], ir.Array]:
    """Covers offsets with runs of `length` elements. Gives the runs' starts, and each offset's place in all of them."""
    starts: list[int] = []
    places, previous = np.empty(len(offsets), np.int64), None
    for point in np.argsort(offsets, kind="stable").tolist():
        offset = int(offsets[point])
        if not starts or offset >= starts[-1] + length or offset == previous:
            starts.append(offset)
        places[point], previous = (len(starts) - 1) * length + offset - starts[-1], offset
    return starts, places
