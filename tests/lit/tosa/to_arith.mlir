// RUN: qfuse-opt %s -tosa-to-arith | filecheck %s -check-prefix=KEPT
// RUN: qfuse-opt %s -tosa-to-arith=include-apply-rescale | filecheck %s -check-prefix=WIDE
// RUN: qfuse-opt %s -tosa-to-arith="include-apply-rescale use-32-bit" | filecheck %s -check-prefix=HALVES

// KEPT: arith.constant dense<40> : tensor<4xi8>
// KEPT: tosa.apply_scale
// WIDE: arith.muli {{.*}} : tensor<4xi64>
// WIDE-NOT: tosa
// HALVES: arith.mulsi_extended %arg0, %arg1
// HALVES-NOT: i64
func.func @scale(%x: tensor<4xi32>, %m: tensor<4xi32>) -> tensor<4xi32> {
  %s = "tosa.const"() {values = dense<40> : tensor<4xi8>} : () -> tensor<4xi8>
  %0 = tosa.apply_scale %x, %m, %s {rounding_mode = DOUBLE_ROUND} : (tensor<4xi32>, tensor<4xi32>, tensor<4xi8>) -> tensor<4xi32>
  return %0 : tensor<4xi32>
}
