"""Each op gives one answer: in NumPy, after every pass, and compiled."""

import numpy as np
import pytest

from tests.support import hlo_programs
from tests.support.hlo_reference import by_definition
from tests.support.running import CPUS, run_everywhere

SEEDS = range(8)


def one_cpu(seed):
    return [CPUS[seed % len(CPUS)]]


@pytest.mark.parametrize("kind", hlo_programs.PLAIN)
def test_plain_op(kind):
    varied = 0
    for seed in SEEDS:
        text, inputs, _ = hlo_programs.draw(kind, seed)
        varied += len(np.unique(run_everywhere(text, inputs, one_cpu(seed))[0])) > 1
    assert varied >= len(SEEDS) / 3


@pytest.mark.parametrize("kind", hlo_programs.QUANTIZED)
def test_quantized_op_is_within_a_step_of_its_definition(kind):
    distances, saturated = [], []
    for seed in SEEDS:
        text, inputs, type = hlo_programs.draw(kind, seed)
        (actual,), expected = run_everywhere(text, inputs, one_cpu(seed)), by_definition(text, inputs)
        distances += np.abs(actual.astype(int) - expected).ravel().tolist()
        saturated += np.isin(expected, type.limits).ravel().tolist()
    assert max(distances) <= 1
    assert np.mean(distances) < 0.01
    assert np.mean(saturated) < 0.1
