// An elementwise TensorFlow op on a tensor of any rank.
func.func @main(%x: tensor<*xf32>) -> tensor<*xf32> {
  %y = "tf.Tanh"(%x) : (tensor<*xf32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}
