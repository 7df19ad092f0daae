// RUN: qfuse-opt %s -tfl-fold-padding | filecheck %s

// The PAD's amounts are added to those that SAME gives.
// CHECK-LABEL: @around_the_image
// CHECK-NOT: tfl.pad"
// CHECK: "tfl.conv_2d"(%arg0, %arg1)
// CHECK-SAME: explicit_padding = array<i64: 2, 1, 1, 3>
func.func @around_the_image(%x: tensor<1x4x4x2xf32>, %w: tensor<5x3x3x2xf32>) -> tensor<1x5x6x5xf32> {
  %amounts = "tfl.pseudo_const"() {value = dense<[[0, 0], [1, 0], [0, 2], [0, 0]]> : tensor<4x2xi32>} : () -> tensor<4x2xi32>
  %padded = "tfl.pad"(%x, %amounts) : (tensor<1x4x4x2xf32>, tensor<4x2xi32>) -> tensor<1x5x6x2xf32>
  %y = "tfl.conv_2d"(%padded, %w) {padding = "SAME", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x5x6x2xf32>, tensor<5x3x3x2xf32>) -> tensor<1x5x6x5xf32>
  return %y : tensor<1x5x6x5xf32>
}

// CHECK-LABEL: @along_the_channels
// CHECK: "tfl.pad"
// CHECK-NOT: explicit_padding
func.func @along_the_channels(%x: tensor<1x4x4x1xf32>, %w: tensor<1x3x3x2xf32>) -> tensor<1x2x2x2xf32> {
  %amounts = "tfl.pseudo_const"() {value = dense<[[0, 0], [0, 0], [0, 0], [0, 1]]> : tensor<4x2xi32>} : () -> tensor<4x2xi32>
  %padded = "tfl.pad"(%x, %amounts) : (tensor<1x4x4x1xf32>, tensor<4x2xi32>) -> tensor<1x4x4x2xf32>
  %y = "tfl.depthwise_conv_2d"(%padded, %w) {padding = "VALID", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x4x4x2xf32>, tensor<1x3x3x2xf32>) -> tensor<1x2x2x2xf32>
  return %y : tensor<1x2x2x2xf32>
}
