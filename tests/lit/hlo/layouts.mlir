// RUN: qfuse-opt %s -hlo-propagate-layouts -split-input-file | filecheck %s

!image = tensor<1x2x4x4xf32>

// CHECK-LABEL: @channels_first
// CHECK: "mhlo.transpose"(%arg0)
// CHECK-NOT: mhlo.transpose
// CHECK: mhlo.convolution{{.*}} [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]
// CHECK-NOT: mhlo.transpose
// CHECK: "mhlo.broadcast_in_dim"(%arg1) <{broadcast_dimensions = dense<3>
// CHECK-NOT: mhlo.transpose
// CHECK: edge_padding_low = dense<[0, 1, 2, 0]>
// CHECK-NOT: mhlo.transpose
// CHECK: dimension = 3
// CHECK-NOT: mhlo.transpose
// CHECK: across dimensions = [1, 2]
// CHECK-NEXT: return
func.func @channels_first(%x: !image, %bias: tensor<2xf32>) -> tensor<1x4xf32> {
  %w = mhlo.constant dense<[[[[1.0]], [[2.0]]], [[[3.0]], [[4.0]]]]> : tensor<2x2x1x1xf32>
  %zero = mhlo.constant dense<0.0> : tensor<f32>
  %0 = mhlo.convolution(%x, %w) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1], window = {}
    {batch_group_count = 1, feature_group_count = 1} : (!image, tensor<2x2x1x1xf32>) -> !image
  %1 = "mhlo.broadcast_in_dim"(%bias) {broadcast_dimensions = dense<1> : tensor<1xi64>} : (tensor<2xf32>) -> !image
  %2 = mhlo.add %0, %1 : !image
  %3 = "mhlo.pad"(%2, %zero) {edge_padding_low = dense<[0, 0, 1, 2]> : tensor<4xi64>,
    edge_padding_high = dense<0> : tensor<4xi64>, interior_padding = dense<0> : tensor<4xi64>}
    : (!image, tensor<f32>) -> tensor<1x2x5x6xf32>
  %4 = "mhlo.concatenate"(%3, %3) {dimension = 1} : (tensor<1x2x5x6xf32>, tensor<1x2x5x6xf32>) -> tensor<1x4x5x6xf32>
  %5 = mhlo.reduce(%4 init: %zero) applies mhlo.add across dimensions = [2, 3]
    : (tensor<1x4x5x6xf32>, tensor<f32>) -> tensor<1x4xf32>
  return %5 : tensor<1x4xf32>
}

// -----

// A transpose stays where the other operand would need one.
// CHECK-LABEL: @mixed_layouts
// CHECK-NEXT: "mhlo.transpose"(%arg0)
// CHECK-NEXT: mhlo.add %0, %arg1
// CHECK-NEXT: return
func.func @mixed_layouts(%x: tensor<2x3xf32>, %y: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %0 = "mhlo.transpose"(%x) {permutation = dense<[1, 0]> : tensor<2xi64>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = mhlo.add %0, %y : tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}

// Integer offsets cancel. Float ones would round differently.
// CHECK-LABEL: @offsets
// CHECK: %[[ADDED:.*]] = mhlo.add %arg1
// CHECK-NEXT: %[[REAL:.*]] = mhlo.subtract %[[ADDED]]
// CHECK-NEXT: return %arg0, %[[REAL]]
func.func @offsets(%i: tensor<2xi32>, %x: tensor<2xf32>) -> (tensor<2xi32>, tensor<2xf32>) {
  %three = mhlo.constant dense<3> : tensor<2xi32>
  %half = mhlo.constant dense<0.5> : tensor<2xf32>
  %1 = mhlo.add %i, %three : tensor<2xi32>
  %2 = mhlo.subtract %1, %three : tensor<2xi32>
  %3 = mhlo.add %x, %half : tensor<2xf32>
  %4 = mhlo.subtract %3, %half : tensor<2xf32>
  return %2, %4 : tensor<2xi32>, tensor<2xf32>
}
