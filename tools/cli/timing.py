"""Times calls. Several take turns, so that a change in the machine's load or clock falls on all of them alike."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

_TURN_SECONDS = 0.05
# The first call of a turn finds the caches cold.
_FEWEST_CALLS_A_TURN = 3


class Timing(NamedTuple):
    """Seconds for one call. The 20th percentile is steadier than the median where other programs run."""

    percentile_20: float
    median: float
    calls: int


def time_in_turns(calls: Sequence[Callable[[], object]], seconds: float) -> list[Timing]:
    """Spends about `seconds` on each call."""
    samples: list[list[float]] = [[] for _ in calls]
    end = time.perf_counter() + seconds * len(calls)
    while not samples[0] or time.perf_counter() < end:
        for call, times in zip(calls, samples, strict=True):
            times += _turn(call, min(seconds, _TURN_SECONDS))
    return [Timing(float(np.percentile(times, 20)), float(np.median(times)), len(times)) for times in samples]


def _turn(call: Callable[[], object], seconds: float) -> list[float]:
    clock = time.perf_counter
    times: list[float] = []
    end = clock() + seconds
    while clock() < end or len(times) < _FEWEST_CALLS_A_TURN:
        start = clock()
        call()
        times.append(clock() - start)
    return times


def format_seconds(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "us")
    return f"{np.format_float_positional(seconds * scale, precision=3, fractional=False, trim='-')} {unit}"
