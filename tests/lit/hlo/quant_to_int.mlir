// RUN: qfuse-opt %s -hlo-legalize-quant-to-int -split-input-file | filecheck %s

!input = tensor<2x3x!quant.uniform<i8:f32, 0.3:-5>>
!weights = tensor<3x2x!quant.uniform<i8:f32:1, {0.011, 0.017}>>
!output = tensor<2x2x!quant.uniform<i8:f32, 0.7:2>>

// CHECK-LABEL: @dot(%arg0: tensor<2x3xi8>, %arg1: tensor<3x2xi8>) -> tensor<2x2xi8>
// CHECK-NOT: f32
// CHECK: %[[SUMS:.*]] = "mhlo.dot_general"{{.*}} -> tensor<2x2xi32>
// CHECK: tosa.rescale %[[SUMS]], {{.*}} per_channel = true
// CHECK-NOT: f32
// CHECK: return
func.func @dot(%x: !input, %w: !weights) -> !output {
  %0 = "mhlo.dot"(%x, %w) : (!input, !weights) -> !output
  return %0 : !output
}

// -----

!tensor = tensor<4x!quant.uniform<u8:f32, 0.3:7>>

// CHECK-LABEL: @same_scale
// CHECK-NEXT: mhlo.maximum %arg0, %arg1 : tensor<4xui8>
// CHECK-NEXT: return
func.func @same_scale(%x: !tensor, %y: !tensor) -> !tensor {
  %0 = mhlo.maximum %x, %y : !tensor
  return %0 : !tensor
}

// CHECK-LABEL: @through_floats
// CHECK: mhlo.tanh {{.*}} : tensor<4xf32>
// CHECK: mhlo.round_nearest_even
func.func @through_floats(%x: !tensor) -> !tensor {
  %0 = mhlo.tanh %x : !tensor
  return %0 : !tensor
}
