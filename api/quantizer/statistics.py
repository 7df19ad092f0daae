"""What calibration keeps of a tensor, in memory that does not grow with the samples."""

import numpy as np

from qfuse import ir

_ELEMENTS, _FEWEST_ROWS, _MOST_ROWS = 2**17, 256, 2048

_LONG_ROW = 4096


def _extreme(choose: np.ufunc, so_far: ir.Array, rows: ir.Array) -> ir.Array:
    """NumPy is slow on short rows, so they are first laid end to end."""
    together = max(_LONG_ROW // len(so_far), 1)
    if (whole := len(rows) - len(rows) % together) > 8 * together:
        long = choose.reduce(rows[:whole].reshape(-1, together * len(so_far)))
        rows = np.vstack([long.reshape(together, -1), rows[whole:]])
    return np.asarray(choose(so_far, choose.reduce(rows)) if len(rows) else so_far)


class Statistics:
    """Of rows that have an element for each channel: the extremes, the mean, and some of the rows themselves.

    Those are drawn by priority sampling (Duffield, Lund and Thorup). A row's chance goes with its energy, so the rare
    large ones, which decide a range, are all there. With `gram`, it also sums the products of each two channels.
    """

    def __init__(self, channels: int, gram: bool) -> None:
        self.count, self._calls, self._total = 0, 0, np.zeros(channels)
        self.low, self.high = np.full(channels, np.inf, np.float32), np.full(channels, -np.inf, np.float32)
        self.gram = np.zeros((channels, channels), np.float32) if gram else None
        self._room = min(max(_ELEMENTS // channels, _FEWEST_ROWS), _MOST_ROWS)
        self._rows, self._priorities, self._threshold = [np.empty((0, channels), np.float32)], [np.empty(0)], 0.0
        self._generator = np.random.default_rng(0)

    def add(self, rows: ir.Array) -> bool:
        """False if they are not finite."""
        if not np.isfinite(energies := np.vecdot(rows, rows)).all():
            return False
        self.count, self._calls = self.count + len(rows), self._calls + 1
        self._total += np.ones(len(rows), np.float32) @ rows
        self.low, self.high = _extreme(np.minimum, self.low, rows), _extreme(np.maximum, self.high, rows)
        if self.gram is not None:
            self.gram += rows.T @ rows
        priorities = energies / (1 - self._generator.random(len(rows)))
        self._rows.append(rows[chosen := priorities > self._threshold])
        self._priorities.append(priorities[chosen])
        if sum(map(len, self._rows)) > 2 * self._room or len(self._rows) > self._room:
            self._thin()
        return True

    def _thin(self) -> None:
        rows, priorities = np.concatenate(self._rows), np.concatenate(self._priorities)
        if len(rows) > self._room:
            self._threshold = np.sort(priorities)[-self._room - 1]
        kept = priorities > self._threshold
        self._rows, self._priorities = [rows[kept]], [priorities[kept]]

    @property
    def rows_in_a_call(self) -> float:
        return self.count / self._calls

    @property
    def mean(self) -> ir.Array:
        return (self._total / self.count).astype(np.float32)

    def sample(self) -> tuple[ir.Array, ir.Array]:
        """Rows, and the share of all rows that each stands for."""
        self._thin()
        (rows,) = self._rows
        return rows, (np.maximum(self._threshold / np.vecdot(rows, rows), 1) / self.count).astype(np.float32)
