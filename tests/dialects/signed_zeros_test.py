"""Maxima and minima put -0.0 below 0.0, on the interpreter as in compiled code."""

import numpy as np
import pytest

import qfuse

# In the last two rows, no zero wins.
ROWS = np.float32([[0.0, -0.0], [-0.0, 0.0], [0.0, 0.0], [-0.0, -0.0], [np.nan, 0.0], [-0.0, np.nan]])
EXPECTED = {"max": [0.0, 0.0, 0.0, -0.0, np.nan, np.nan], "min": [-0.0, -0.0, 0.0, -0.0, np.nan, np.nan]}
BODIES = {
    "arith": "%r = arith.{0}imumf %x, %y : !v",
    "tosa": "%r = tosa.{0}imum %x, %y : (!v, !v) -> !v",
    "linalg.reduce": "%r = linalg.reduce {{ arith.{0}imumf }} ins(%m : !m) outs(%x : !v) dimensions = [1]",
    "stablehlo.reduce": """%start = stablehlo.constant dense<{1}> : tensor<f32>
      %r = stablehlo.reduce(%m init: %start) applies stablehlo.{0}imum across dimensions = [1]
          : (!m, tensor<f32>) -> !v""",
    "tosa.reduce": """%column = tosa.reduce_{0} %m {{axis = 1 : i32}} : (!m) -> tensor<6x1xf32>
      %r = tensor.collapse_shape %column [[0, 1]] : tensor<6x1xf32> into !v""",
}


@pytest.mark.parametrize("backend", [qfuse.interpret, qfuse.compile])
@pytest.mark.parametrize("kind", EXPECTED)
@pytest.mark.parametrize("body", BODIES)
def test_zeros_are_ordered(body, kind, backend):
    text = f"""!v = tensor<6xf32> !m = tensor<6x2xf32>
    func.func @main(%x: !v, %y: !v, %m: !m) -> !v {{
      {BODIES[body].format(kind, -9.0 if kind == "max" else 9.0)}
      return %r : !v
    }}"""
    assert str(backend(text.encode())(*ROWS.T, ROWS).tolist()) == str(EXPECTED[kind])
