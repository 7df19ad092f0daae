"""The table of recipes. Each adds one operator to a random model."""

import functools

import numpy as np

from tests.support import tflite_random as layers
from tests.support.tflite_builder import constant

RECIPES = dict(layers.RECIPES)
# The types of the recipes that serve fewer than their operator takes.
ONLY = {}


def recipe(names, only=None):
    """Registers `function(operator name, sampler, x)`."""

    def register(function):
        for name in names.split():
            RECIPES[name] = functools.partial(function, name.partition("/")[0])
            ONLY[name] = only
        return function

    return register


def ints(values):
    return constant(values, np.int32)
