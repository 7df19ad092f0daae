// RUN: qfuse-opt %s -tosa-to-storage-types | filecheck %s

!q = tensor<2x!quant.uniform<i8:f32, 0.25:3>>

// CHECK: @larger(%arg0: tensor<2xi8>) -> tensor<2xi8>
// CHECK-NEXT: values = dense<[1, 2]> : tensor<2xi8>}> : () -> tensor<2xi8>
// CHECK-NEXT: tosa.maximum %arg0, %0 : (tensor<2xi8>, tensor<2xi8>) -> tensor<2xi8>
func.func @larger(%x: !q) -> !q {
  %0 = "tosa.const"() {values = dense<[1, 2]> : tensor<2xi8>} : () -> !q
  %1 = tosa.maximum %x, %0 : (!q, !q) -> !q
  return %1 : !q
}
