"""Runs a function before and after some passes."""

import numpy as np

from qfuse import ir
from qfuse.backends.interpreter.evaluator import run_function
from qfuse.dialects.registry import DIALECTS
from qfuse.tools.opt.pipeline import parse_pipeline
from qfuse.tools.opt.registry import PASSES


def parse(text):
    module = ir.parse(text, DIALECTS)
    ir.verify(module)
    return module


def transform(module, pipeline):
    ir.PassManager(parse_pipeline(pipeline, {each.FLAG: each for each in PASSES})).run(module)
    return module


def function_of(module):
    return module.regions[0].block.first


def ops(module, name):
    return [op for op in module.walk() if op.name == name]


def small_integers(shapes, dtypes):
    """Their sums are exact in any order, in floats too."""
    rng = np.random.default_rng(0)
    return [rng.integers(-3, 4, shape).astype(dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]


def arguments_for(module, shapes=None):
    values = function_of(module).body.block.arguments
    return small_integers(shapes or [value.shape for value in values], [value.type.dtype for value in values])


def observe(module, arguments):
    """The results, and then the arguments, which may be buffers."""
    copies = [argument.copy() for argument in arguments]
    return [*run_function(function_of(module), copies), *copies]


def assert_same(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


def check(text, pipeline, shapes=None):
    """Asserts that the passes keep every value, and gives what they made."""
    module = parse(text)
    arguments = arguments_for(module, shapes)
    expected = observe(module, arguments)
    assert_same(observe(parse(str(transform(module, pipeline))), arguments), expected)
    return module
