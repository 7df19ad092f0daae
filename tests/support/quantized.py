"""Checks for models whose quantized kernels may differ from their float definition by a step."""

import numpy as np

from qfuse import ir
from qfuse.api.loading import entry_function
from qfuse.api.signature import Signature
from qfuse.transforms.legalize.tf import stage as tf_stage
from qfuse.transforms.quantize import stage as quantize_stage
from tests.support.running import interpret_stage, load, load_free, run_everywhere


def steps_apart(actual, expected, step):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert len(np.unique(expected)) > 4, "the outputs hardly vary"
    return np.rint(np.abs(actual.astype(np.float64) - expected) / step)


def quantized_module(source, inputs=None, free_sizes=False, **options):
    """The model as mhlo on quantized types."""
    module = load_free(source, **options) if free_sizes else load(source, inputs, **options)
    ir.PassManager([*tf_stage.PASSES, *quantize_stage.PASSES]).run(module)
    return module


def product_types(module):
    """For each convolution and dot, whether it is on "integers" or on "floats"."""
    products = [op for op in module.walk() if op.name in ("mhlo.convolution", "mhlo.dot", "mhlo.dot_general")]
    return ["floats" if op.results[0].type.dtype.kind == "f" else "integers" for op in products]


def run_both_ways(source, inputs, **options):
    """The outputs of the model as it is written, and those that every stage from quantization on agrees on."""
    module = load(source, inputs, **options)
    as_written = interpret_stage(module, Signature.of(entry_function(module)), inputs)
    return as_written, run_everywhere(str(quantized_module(source, inputs, **options)), inputs, cpus=("host",))
