"""Programs of tf ops give the same answer after each pass."""

import numpy as np

from tests.support.running import run_everywhere

LIMITS = "quantization_min_val = -128, quantization_max_val = 127"
STORED = "tensor<4x!tf_type.qint8>"
# Adds a quantized tensor to itself `count` times, and then rectifies it or not.
LOOP = f"""
func.func @main(%x: tensor<4xf32>, %count: tensor<i32>, %rectify: tensor<i1>) -> tensor<8xf32> {{
  %s = "tf.Const"() {{value = dense<0.5> : tensor<f32>}} : () -> tensor<f32>
  %z = "tf.Const"() {{value = dense<0> : tensor<i32>}} : () -> tensor<i32>
  %one = "tf.Const"() {{value = dense<1> : tensor<i32>}} : () -> tensor<i32>
  %q = "tf.UniformQuantize"(%x, %s, %z) {{{LIMITS}}} : (tensor<4xf32>, tensor<f32>, tensor<i32>) -> {STORED}
  %loop:2 = "tf.WhileRegion"(%count, %q) ({{
  ^bb0(%left: tensor<i32>, %sum: {STORED}):
    %more = "tf.Less"(%z, %left) : (tensor<i32>, tensor<i32>) -> tensor<i1>
    "tf.Yield"(%more) : (tensor<i1>) -> ()
  }}, {{
  ^bb0(%left: tensor<i32>, %sum: {STORED}):
    %fewer = "tf.Sub"(%left, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    %next = "tf.UniformQuantizedAdd"(%sum, %q, %s, %z, %s, %z, %s, %z)
      {{{", ".join(LIMITS.replace("quant", f"{side}_quant") for side in ("lhs", "rhs", "output"))}}}
      : ({STORED}, {STORED}{", tensor<f32>, tensor<i32>" * 3}) -> {STORED}
    "tf.Yield"(%fewer, %next) : (tensor<i32>, {STORED}) -> ()
  }}) {{is_stateless = true}} : (tensor<i32>, {STORED}) -> (tensor<i32>, {STORED})
  %chosen = "tf.IfRegion"(%rectify) ({{
    %positive = "tf.Relu"(%loop#1) : ({STORED}) -> {STORED}
    "tf.Yield"(%positive) : ({STORED}) -> ()
  }}, {{
    "tf.Yield"(%loop#1) : ({STORED}) -> ()
  }}) {{is_stateless = true}} : (tensor<i1>) -> {STORED}
  %y = "tf.UniformDequantize"(%chosen, %s, %z) {{{LIMITS}}} : ({STORED}, tensor<f32>, tensor<i32>) -> tensor<4xf32>
  %both = "tf.ConcatV2"(%y, %x, %z) : (tensor<4xf32>, tensor<4xf32>, tensor<i32>) -> tensor<8xf32>
  return %both : tensor<8xf32>
}}
"""


def test_a_loop_adds_quantized_tensors_and_saturates():
    x = np.float32([-30, -1, 0.5, 30])
    for rectify, expected in [(False, [-64, -3, 1.5, 63.5]), (True, [0, 0, 1.5, 63.5])]:
        (y,) = run_everywhere(LOOP, [x, np.array(2, np.int32), np.array(rectify)])
        assert y.tolist() == [*expected, *x]
