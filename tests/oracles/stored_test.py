"""The shared pickles of earlier releases open, and go on from their state."""

import pickle

import numpy as np
import pytest

from tests.support.shared import SHARED

PICKLES = sorted((SHARED / "stored").glob("*.pickle"))


def test_the_pickles_are_found():
    assert PICKLES


@pytest.mark.parametrize("path", PICKLES, ids=lambda path: path.stem)
def test_a_stored_model_and_its_copy_give_the_next_outputs(path):
    model, calls = pickle.loads(path.read_bytes()), np.load(path.with_suffix(".npz"))
    for each in (pickle.loads(pickle.dumps(model)), model):
        np.testing.assert_array_equal([each(x) for x in calls["input"]], calls["output"], strict=True)
