"""The statistics, the ranges and the rounding of weights."""

import tracemalloc

import numpy as np

from qfuse.api.quantizer.grids import STEPS, fit_grid
from qfuse.api.quantizer.statistics import Statistics
from qfuse.api.quantizer.weights import BLOCK, to_blocks, to_bytes


def test_the_sample_of_rows_has_the_rare_large_ones_and_weighs_all_fairly():
    rows = np.random.default_rng(0).normal(1, 1, (100_000, 64)).astype(np.float32)
    rows[::20_000] *= 100
    statistics = Statistics(64, gram=True)
    assert all(statistics.add(part) for part in np.split(rows, 100))
    sample, shares = statistics.sample()
    assert len(sample) <= 2048 and (np.abs(sample).max(1) > 100).sum() == 5
    np.testing.assert_allclose(shares @ sample**2, (rows**2).mean(0), rtol=0.12)
    np.testing.assert_allclose(statistics.mean, rows.mean(0, float), rtol=1e-4)
    np.testing.assert_allclose(statistics.gram, rows.T.astype(float) @ rows, rtol=1e-3)
    np.testing.assert_array_equal([statistics.low, statistics.high], [rows.min(0), rows.max(0)])


def test_memory_does_not_grow_with_the_samples():
    def peak(count):
        rng, statistics = np.random.default_rng(0), Statistics(512, gram=False)
        tracemalloc.start()
        for _ in range(count):
            statistics.add(rng.standard_normal((64, 512), np.float32))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(600) < 1.2 * peak(30)


def test_a_range_clips_a_long_tail_and_beats_the_extremes():
    rows = np.random.default_rng(0).exponential(size=(2**16, 4)).astype(np.float32) - np.float32(0.5)
    rows[0, 0] = 25

    def noise(step, zero_point):
        return np.mean((np.rint(rows / step).clip(-zero_point, STEPS - zero_point) * step - rows) ** 2)

    # The outlier's channel hardly counts.
    grid, _ = fit_grid(rows, np.full(len(rows), 1 / len(rows), np.float32), np.float32([1e-3, 1, 1, 1]))
    rows[0, 0] = 0
    assert noise(*grid) < 0.4 * noise(25.5 / STEPS, 5)


def test_zeros_get_usable_scales():
    zeros = np.zeros((BLOCK, 3), np.float32)
    whole, scales = to_bytes(zeros, (0,))
    assert not whole.any() and (scales > 0).all()
    integers, scales, zero_points = to_blocks(zeros, np.zeros((BLOCK, BLOCK), np.float32))
    assert (integers == zero_points).all() and (scales > 0).all()
    assert fit_grid(zeros, np.ones(BLOCK, np.float32), np.ones(3, np.float32))[0].step > 0


def test_blocks_make_up_for_errors_where_inputs_are_correlated():
    rng = np.random.default_rng(0)
    mixture = rng.normal(size=(160, 160)) / np.arange(1, 161)[:, None]
    seen, unseen = (rng.normal(size=(2, 2000, 160)) @ mixture).astype(np.float32)
    weights = rng.normal(size=(160, 24)).astype(np.float32)

    def error(gram):
        integers, scales, zero_points = to_blocks(weights, gram)
        assert integers.max() == 15
        rounded = (integers - zero_points.repeat(BLOCK, 0).astype(float)) * scales.repeat(BLOCK, 0)
        return np.linalg.norm(unseen @ (rounded - weights))

    assert error(seen.T @ seen) < 0.4 * error(np.eye(160, dtype=np.float32))
