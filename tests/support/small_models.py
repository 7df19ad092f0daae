"""Models that compile in a moment."""

from pathlib import Path

DIGITS = Path(__file__).parents[2] / "examples/digits/digits_int8.tflite"

RUNNING_SUM = b"""
!T = tensor<4xi32>
func.func @main(%x: !T, %sum: !T {qfuse.state = dense<0> : !T}) -> (!T, !T) {
  %next = tosa.add %x, %sum : (!T, !T) -> !T
  return %next, %next : !T, !T
}
"""


def scaling(factor, name='"x"'):
    """Multiplies four integers by `factor`. `name` is the input's, as an MLIR string."""
    return f"""
    !T = tensor<4xi32>
    func.func @main(%x: !T {{qfuse.name = {name}}}) -> (!T {{qfuse.name = "y"}}) {{
      %factor = arith.constant dense<{factor}> : !T
      %shift = arith.constant dense<0> : tensor<1xi8>
      %y = tosa.mul %x, %factor, %shift : (!T, !T, tensor<1xi8>) -> !T
      return %y : !T
    }}""".encode()
