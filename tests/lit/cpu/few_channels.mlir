// RUN: qfuse-opt %s -linalg-generalize-named-ops -form-kernels -cpu-spread-channels=target=avx512vnni | filecheck %s

// Four lanes for each channel pay even in a short sum.
// CHECK-LABEL: @three_channels
// CHECK: bounds = array<i64: 64, 12, 3>
// CHECK: bounds = array<i64: 64, 3>
func.func @three_channels(%x: tensor<64x12xf32>, %sums: tensor<64x3xf32>) -> tensor<64x3xf32> {
  %weights = arith.constant dense<0.5> : tensor<12x3xf32>
  %y = linalg.matmul ins(%x, %weights : tensor<64x12xf32>, tensor<12x3xf32>) outs(%sums : tensor<64x3xf32>) -> tensor<64x3xf32>
  return %y : tensor<64x3xf32>
}

// Two lanes do not.
// CHECK-LABEL: @eight_channels
// CHECK: bounds = array<i64: 64, 8, 12>
// CHECK-NOT: kernel.fused
func.func @eight_channels(%x: tensor<64x12xf32>, %sums: tensor<64x8xf32>) -> tensor<64x8xf32> {
  %weights = arith.constant dense<0.5> : tensor<12x8xf32>
  %y = linalg.matmul ins(%x, %weights : tensor<64x12xf32>, tensor<12x8xf32>) outs(%sums : tensor<64x8xf32>) -> tensor<64x8xf32>
  return %y : tensor<64x8xf32>
}
