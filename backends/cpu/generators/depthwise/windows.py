"""Covers the taps of a tile of depthwise outputs with groups of input pixels, each of which one dot product takes.

A group is loaded and interleaved once. Neighbouring outputs share it, each with the weights of the taps that it holds.
For a row of three taps a b c, and `vpdpbusd`'s groups of 4:

    pixels      0 1 2 3    2 3 4 5
    output 0    a b c -
    output 1    - a b c
    output 2               a b c -
    output 3               - a b c
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple


class Use(NamedTuple):
    output: int
    # For each place in the group, the tap that lies there, or None.
    taps: tuple[int | None, ...]


def cover(outputs: Sequence[int], taps: Sequence[int], group: int) -> dict[tuple[int, ...], list[Use]]:
    """Outputs and taps are addresses. Gives each group's addresses and its uses, in order of address."""
    uses: dict[tuple[int, ...], list[Use]] = {}
    holding: dict[tuple[int, int], list[tuple[int, ...]]] = {}
    for output, origin in sorted(enumerate(outputs), key=lambda pair: pair[1]):
        for step, run in _runs(taps):
            while run:
                start, needed = origin + taps[run[0]], (len(run) - 1) % group + 1
                # An earlier group will do if it takes enough taps that this run needs no more dot products.
                shared = (known for known in holding.get((start, step), ()) if group - known.index(start) >= needed)
                addresses = next(shared, None) or tuple(start + place * step for place in range(group))
                if addresses not in uses:
                    for address in addresses:
                        holding.setdefault((address, step), []).append(addresses)
                skipped = addresses.index(start)
                taken, run = run[: group - skipped], run[group - skipped :]
                placed = (*[None] * skipped, *taken, *[None] * (group - skipped - len(taken)))
                uses.setdefault(addresses, []).append(Use(output, placed))
    return dict(sorted(uses.items()))


def _runs(taps: Sequence[int]) -> list[tuple[int, list[int]]]:
    """Splits the taps into runs of equal steps, such as the rows of a window."""
    order = sorted(range(len(taps)), key=taps.__getitem__)
    step = min(
        (taps[right] - taps[left] for left, right in itertools.pairwise(order) if taps[right] > taps[left]),
        default=1,
    )
    runs: list[list[int]] = []
    for tap in order:
        if runs and taps[tap] - taps[runs[-1][-1]] == step:
            runs[-1].append(tap)
        else:
            runs.append([tap])
    return [(step, run) for run in runs]
