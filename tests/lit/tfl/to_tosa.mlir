// RUN: qfuse-opt %s -split-input-file -verify-diagnostics -tfl-to-tosa | filecheck %s

// uint8 is converted where the function starts and ends, and nowhere between.
// CHECK-LABEL: @unsigned
// CHECK-SAME: tensor<1x4x4x2xui8>
// CHECK: arith.xori
// CHECK-NOT: arith.xori
// CHECK: tosa.conv2d {{.*}} (tensor<1x4x4x2xi8>, tensor<3x1x1x2xi8>
// CHECK-NOT: arith.xori
// CHECK: tosa.rescale {{.*}}DOUBLE_ROUND
// CHECK-NOT: arith.xori
// CHECK: tosa.max_pool2d
// CHECK: arith.xori
!byte = !quant.uniform<u8:f32, 0.5:120>
func.func @unsigned(%x: tensor<1x4x4x2x!byte>) -> tensor<1x2x2x3x!byte> {
  %w = "tfl.pseudo_const"() {value = dense<130> : tensor<3x1x1x2xui8>} : () -> tensor<3x1x1x2x!byte>
  %y = "tfl.conv_2d"(%x, %w) {padding = "SAME", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x4x4x2x!byte>, tensor<3x1x1x2x!byte>) -> tensor<1x4x4x3x!byte>
  %z = "tfl.max_pool_2d"(%y) {padding = "VALID", stride_h = 2 : i32, stride_w = 2 : i32, filter_height = 2 : i32, filter_width = 2 : i32} : (tensor<1x4x4x3x!byte>) -> tensor<1x2x2x3x!byte>
  return %z : tensor<1x2x2x3x!byte>
}

// -----

// No reshape comes between the sums and what follows them.
// CHECK-LABEL: @dense_keeps_its_rank
// CHECK-NOT: reshape
// CHECK: "reduction"
// CHECK-NOT: reshape
// CHECK: math.round {{.*}} : f64
// CHECK-NOT: reshape
// CHECK: return
!byte = !quant.uniform<i8:f32, 0.5>
func.func @dense_keeps_its_rank(%x: tensor<1x5x2x!byte>, %w: tensor<3x2x!byte>) -> tensor<1x5x3x!byte> {
  %y = "tfl.fully_connected"(%x, %w) {keep_num_dims = true} : (tensor<1x5x2x!byte>, tensor<3x2x!byte>) -> tensor<1x5x3x!byte>
  return %y : tensor<1x5x3x!byte>
}

// -----

func.func @shapes_are_checked(%x: tensor<2x1xf32>, %y: tensor<3xf32>) -> tensor<2x1xf32> {
  // expected-error @+1 {{expects its result to have shape [2, 3]}}
  %z = "tfl.add"(%x, %y) : (tensor<2x1xf32>, tensor<3xf32>) -> tensor<2x1xf32>
  return %z : tensor<2x1xf32>
}
