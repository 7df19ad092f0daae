"""A program of unknown rank is specialized for each call, before bufferization and after it."""

import numpy as np
import pytest

import qfuse
from tests.support.tiling import parse, transform

TANH = """func.func @main(%x: tensor<*xf32>) -> tensor<*xf32> {
  %y = "tf.Tanh"(%x) : (tensor<*xf32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}"""
FLATTENED = "xla-legalize-tf,transform-unranked-hlo"
ON_BUFFERS = f"{FLATTENED},test-shape-to-descriptors,canonicalize,test-bufferize,buffer-placement"


@pytest.mark.parametrize("load", [qfuse.compile, qfuse.interpret])
@pytest.mark.parametrize("passes", ["canonicalize", FLATTENED, ON_BUFFERS], ids=["tf", "mhlo", "lmhlo"])
def test_tanh_of_any_rank(passes, load):
    text = str(transform(parse(TANH), passes))
    assert ("lmhlo.tanh" in text) == (passes == ON_BUFFERS)
    model = load(text.encode())
    assert model.inputs[0].any_rank
    for shape in [(), (3,), (2, 3), (0, 2), (2, 1, 4, 3), (2,) * 8]:
        x = np.array(np.random.default_rng(0).normal(size=shape), np.float32)
        np.testing.assert_allclose(model(x), np.tanh(x), atol=1e-6, strict=True)


def test_a_broadcast_to_a_shape_that_a_buffer_holds():
    text = """func.func @main(%x: tensor<?x?xi32>) -> tensor<?x?x?xi32> {
      %c2 = arith.constant 2 : index
      %c3 = arith.constant 3 : index
      %shape = tensor.from_elements %c2, %c2, %c3 : tensor<3xindex>
      %y = "mhlo.dynamic_broadcast_in_dim"(%x, %shape) {broadcast_dimensions = dense<[1, 2]> : tensor<2xi64>}
        : (tensor<?x?xi32>, tensor<3xindex>) -> tensor<?x?x?xi32>
      return %y : tensor<?x?x?xi32>
    }"""
    model = qfuse.compile(str(transform(parse(text), "test-bufferize")).encode())
    for x in (np.int32([[1], [2]]), np.int32([[1, 2, 3]]), np.int32([[1, 2, 3], [4, 5, 6]])):
        np.testing.assert_array_equal(model(x), np.broadcast_to(x, (2, 2, 3)), strict=True)
