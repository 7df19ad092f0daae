"""Small .tflite models of chosen shapes, with fitted scales, and a look at the kernels that they become."""

import numpy as np

from qfuse.api import pipeline
from qfuse.api.loading import entry_function
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.dialects.kernel.parts import kernels_in
from tests.support.running import SPEED, load
from tests.support.tflite_builder import constant
from tests.support.tflite_random import Sampler

# The body of a `linalg.generic` that sums products of bytes.
BYTE_PRODUCTS = """
      ^bb0(%a: i8, %b: i8, %total: i32):
        %u = arith.extsi %a : i8 to i32
        %v = arith.extsi %b : i8 to i32
        %product = arith.muli %u, %v : i32
        %next = arith.addi %total, %product : i32
        linalg.yield %next : i32
"""


class Layers(Sampler):
    def __init__(self, seed=0, dtype="int8"):
        super().__init__(seed, dtype)

    def _windowed(self, name, x, filter_shape, axis, stride, activation):
        shape = (x.shape[0], *(-(-side // stride) for side in x.shape[1:3]), filter_shape[axis])
        options = dict(padding="SAME", stride_h=stride, stride_w=stride, dilation_h_factor=1, dilation_w_factor=1)
        inputs = [x, *self.weights(x, filter_shape, axis)]
        return self.add(name, inputs, shape, fused_activation_function=activation, **options)

    def conv(self, x, channels, size=1, stride=1, activation="NONE", groups=1):
        return self._windowed("CONV_2D", x, (channels, size, size, x.shape[3] // groups), 0, stride, activation)

    def depthwise(self, x, size=3, stride=1, activation="NONE"):
        return self._windowed("DEPTHWISE_CONV_2D", x, (1, size, size, x.shape[3]), 3, stride, activation)

    def residual_block(self, x, expansion):
        wide = self.depthwise(self.conv(x, x.shape[3] * expansion, activation="RELU6"), activation="RELU6")
        return self.add("ADD", [x, self.conv(wide, x.shape[3])], x.shape, fused_activation_function="NONE")


def awkward_network():
    """Few channels, odd sizes, strides, groups, a residual addition, a mean and a dense layer."""
    layers = Layers(7)
    x = layers.conv(layers.input((1, 13, 18, 3)), 10, size=3, stride=2, activation="RELU")
    x = layers.conv(layers.residual_block(x, 5), 34, size=2, groups=2)
    x = layers.conv(layers.depthwise(x, size=5, stride=2), 21, size=3, activation="RELU")
    x = layers.add("MEAN", [x, constant([1, 2], np.int32)], (1, 21), keep_dims=False)
    inputs = [x, *layers.weights(x, (13, 21), 0)]
    return layers.case([layers.add("FULLY_CONNECTED", inputs, (1, 13), fused_activation_function="NONE")])


def lowered_kernels(source, cpu, goal=SPEED):
    module = load(source)
    pipeline.lower(module, jit_machine(cpu).target, goal)
    return kernels_in(entry_function(module))


def op_names(kernel):
    return [op.name for op in kernel.epilogue.block]
