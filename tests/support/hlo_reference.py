"""The specification's definition of a quantized op, with the quantization written out in NumPy."""

import numpy as np

from qfuse import ir
from qfuse.api.loading import entry_function
from qfuse.backends.interpreter.evaluator import run_function
from tests.support.running import load


def _parameters(type, rank):
    shape = [-1 if axis == type.axis else 1 for axis in range(rank)]
    return np.float32(type.scales).reshape(shape), np.reshape(type.zero_points, shape)


def dequantize(stored, type):
    scales, zero_points = _parameters(type, np.ndim(stored))
    return (np.asarray(stored).astype(type.dtype).astype(np.int64) - zero_points) * scales.astype(np.float64)


def quantize(real, type):
    scales, zero_points = _parameters(type, real.ndim)
    return np.rint(np.clip(real / scales + zero_points, *type.limits)).astype(type.dtype)


def by_definition(text, inputs):
    """Dequantizes the inputs and constants, runs the program on float64, and quantizes its result."""
    function = entry_function(load(text))
    block, output = function.body.block, function.function_type.results[0].element
    reals = [dequantize(array, argument.type.element) for array, argument in zip(inputs, block.arguments, strict=True)]
    for op in block:
        if op.has(ir.Trait.CONSTANT):
            op.value = ir.DenseElements.of(dequantize(op.value.array, op.result.type.element), ir.F64)
        elif op.name == "stablehlo.uniform_quantize":
            op.replace_with(op.operands)
    for value in (*block.arguments, *(result for op in block for result in op.results)):
        value.type = value.type.with_element(ir.F64)
    return quantize(run_function(function, reals)[0], output)
