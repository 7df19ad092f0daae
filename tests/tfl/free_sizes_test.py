"""Random .tflite models with a free batch, height and width, against the interpreter on each call's very shapes."""

import os
import zlib

import numpy as np
import pytest

from qfuse.api.loading import entry_function
from qfuse.api.signature import Signature
from tests.support import tflite_random
from tests.support.running import load_free, run_free
from tests.support.tflite_recipes import RECIPES

SEEDS = range(*map(int, os.environ.get("QFUSE_SEEDS", "0:1").split(":")))
LAYERS = """CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV AVERAGE_POOL_2D MAX_POOL_2D MEAN SOFTMAX RESIZE_BILINEAR
RESIZE_NEAREST_NEIGHBOR PAD MIRROR_PAD TRANSPOSE ADD"""


class FreeSampler(tflite_random.Sampler):
    def image(self):
        x = super().image()
        x.signature = (-1, -1, -1, x.shape[-1])
        return x


def check(sampler):
    model, ((image, *others), *_) = sampler.case()
    signature = Signature.of(entry_function(load_free(model)))
    sizes = [(1, 1, 1), (2, 2, 3), (1, 5, 4), (3, 17, 35)]
    calls = [[x, *others] for x in (image, *(np.resize(image, (*size, image.shape[-1])) for size in sizes))]
    calls = [call for call in calls if signature.misfit(tuple(x.shape for x in call)) is None]
    if signature.unknowns:
        run_free(model, calls)
    else:
        # Another operand has the image's own shape.
        assert not signature.fixed_because and len(calls) == 1


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", LAYERS.split())
def test_a_layer(name, seed):
    sampler = FreeSampler([seed, zlib.crc32(name.encode())], np.int8)
    RECIPES[name](sampler, sampler.image())
    check(sampler)


@pytest.mark.parametrize("seed", range(6 * SEEDS.start, 6 * SEEDS.stop))
def test_a_chain_of_layers(seed):
    sampler = FreeSampler(seed, np.int8)
    x = sampler.image()
    for _ in range(4):
        x = RECIPES[sampler.pick("CONV_2D", "CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D")](
            sampler, x
        )
    check(sampler)
