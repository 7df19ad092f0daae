// RUN: qfuse-opt %s -hlo-legalize-to-linalg -split-input-file -verify-diagnostics | filecheck %s

// The image stays narrow and is padded with its zero point, and the weights become narrow.
// CHECK-LABEL: @centred_convolution
// CHECK: %[[PADDED:.*]] = tensor.pad %arg0 low[0, 1, 0] high[0, 0, 0]
// CHECK-NEXT: ^bb0
// CHECK-NEXT: tensor.yield %c-5_i8
// CHECK: linalg.generic {{.*}} ins(%[[PADDED]], %{{.*}} : tensor<1x5x1xi8>, tensor<2x1x1xi8>)
func.func @centred_convolution(%x: tensor<1x4x1xi8>) -> tensor<1x4x1xi32> {
  %zero_point = mhlo.constant dense<-5> : tensor<1x4x1xi32>
  %w = mhlo.constant dense<[[[200]], [[-50]]]> : tensor<2x1x1xi32>
  %0 = mhlo.convert %x : (tensor<1x4x1xi8>) -> tensor<1x4x1xi32>
  %1 = mhlo.subtract %0, %zero_point : tensor<1x4x1xi32>
  %2 = mhlo.convolution(%1, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {pad = [[1, 0]]}
    {batch_group_count = 1, feature_group_count = 1} : (tensor<1x4x1xi32>, tensor<2x1x1xi32>) -> tensor<1x4x1xi32>
  return %2 : tensor<1x4x1xi32>
}

// -----

// CHECK-LABEL: @unit_dimensions_move_for_free
// CHECK-NOT: linalg
// CHECK: return
func.func @unit_dimensions_move_for_free(%x: tensor<1x1x8xf32>) -> tensor<1x8x1xf32> {
  %0 = "mhlo.transpose"(%x) {permutation = dense<[0, 2, 1]> : tensor<3xi64>} : (tensor<1x1x8xf32>) -> tensor<1x8x1xf32>
  return %0 : tensor<1x8x1xf32>
}

// -----

func.func @open_sizes(%x: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @+1 {{expects tensors whose sizes follow from those of the model's inputs}}
  %0 = mhlo.abs %x : tensor<?xf32>
  return %0 : tensor<?xf32>
}
