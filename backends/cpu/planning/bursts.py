"""Which weights x86's `vpmaddubsw` can take without a wrong bit, and what the others cost.

It adds two products of an unsigned and a signed byte in 16 bits, and saturates. A *burst* of steps is added up in those
bits too. No input can overflow them if the positive weights of a sum add up to at most 127, and the negative ones too.
Weights with one scale for a whole tensor mostly do. Any excess is taken out, and is multiplied in *extra steps*.

    a burst of 2 steps     90  10 | -20  60      the positive ones add up to 160
    stays                 90  10 | -20  27
    an extra step                |   0  33
"""

from collections.abc import Iterable

import numpy as np

from qfuse import ir

# The sums have room for 128, but a weight that is cut down to +128 would not fit its byte.
_ROOM = 127
# In the time of one multiplication, as measured on a Zen 3: four inputs by `vpmaddwd`, and an extra step.
_WIDE_STEP, _EXTRA_STEP = 2.2, 3.5
_SAMPLED_BLOCKS = 4


def _by_sum(steps: ir.Array) -> ir.Array:
    """[..., step, weight] as [..., term, sum], where neighbouring weights of a step go into one 16-bit sum."""
    pairs = steps.reshape(*steps.shape[:-1], steps.shape[-1] // 2, 2).swapaxes(-1, -2).astype(np.int16, order="C")
    return pairs.reshape(*steps.shape[:-2], 2 * steps.shape[-2], steps.shape[-1] // 2)


def never_overflows(burst: int, largest_weight: int) -> bool:
    """Whether any weights up to that magnitude need no extra steps."""
    return 2 * burst * largest_weight * 255 < 2**15


def overflow(bursts: ir.Array) -> ir.Array:
    """For each [step, weight], whether any of its sums could."""
    terms = _by_sum(bursts)
    twice_the_larger_side = np.abs(terms).sum(-2, np.int16) + np.abs(terms.sum(-2, np.int16))
    return np.asarray((twice_the_larger_side > 2 * _ROOM).any(-1))


def what_fits(bursts: ir.Array) -> ir.Array:
    """For each [step, weight], the weights with the last of each sign cut down, so that no sum can overflow."""
    terms = _by_sum(bursts)
    up, down = (np.diff(side.clip(0).cumsum(-2).clip(max=_ROOM), axis=-2, prepend=0) for side in (terms, -terms))
    pairs = (up - down).astype(bursts.dtype).reshape(*bursts.shape[:-1], 2, bursts.shape[-1] // 2)
    return np.asarray(pairs.swapaxes(-1, -2).reshape(bursts.shape))


def cheapest_burst(weights: ir.Array, block: int, bursts: Iterable[int]) -> int:
    """Judged by a few blocks of [channel, input]. 0 if 16-bit weights are cheaper."""
    firsts = np.unique(np.linspace(0, (len(weights) - 1) // block, _SAMPLED_BLOCKS).astype(int)) * block
    sample = weights[np.add.outer(firsts, range(block)).clip(max=len(weights) - 1)]
    best, least, depth = 0, _WIDE_STEP, max(-(-weights.shape[1] // 4), 1)
    for burst in sorted(bursts):
        padded = np.pad(sample, [(0, 0), (0, 0), (0, -weights.shape[1] % (4 * burst))])
        steps = padded.reshape(len(firsts), block, -1, 4).swapaxes(1, 2).reshape(-1, burst, 4 * block)
        too_large = steps[overflow(steps)]
        extra = np.count_nonzero((too_large != what_fits(too_large)).any(-1))
        # Each burst takes one more multiplication, which widens its sums.
        if (cost := 1 + (len(steps) + _EXTRA_STEP * extra) / (len(firsts) * depth)) >= least:
            break
        best, least = burst, cost
    return best
