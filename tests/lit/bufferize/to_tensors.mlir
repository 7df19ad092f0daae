// RUN: qfuse-opt %s -lmhlo-to-tensors -linalg-buffers-to-tensors | filecheck %s

// CHECK-LABEL: func.func @on_buffers
// CHECK-NEXT: %[[IN:[^ ]+]] = bufferization.to_tensor %arg0
// CHECK-NEXT: %[[TANH:[^ ]+]] = mhlo.tanh %[[IN]]
// CHECK-NEXT: bufferization.materialize_in_destination %[[TANH]] in writable %arg1
// CHECK: %[[FILLED:[^ ]+]] = linalg.fill {{.*}} -> tensor<2xf32>
// CHECK-NEXT: bufferization.materialize_in_destination %[[FILLED]] in writable %arg0
func.func @on_buffers(%a: memref<2xf32>, %b: memref<2xf32>, %value: f32) {
  "lmhlo.tanh"(%a, %b) : (memref<2xf32>, memref<2xf32>) -> ()
  linalg.fill ins(%value : f32) outs(%a : memref<2xf32>)
  return
}

// CHECK-LABEL: func.func @on_tensors
// CHECK-NEXT: linalg.fill
// CHECK-NEXT: return
func.func @on_tensors(%a: tensor<2xf32>, %value: f32) -> tensor<2xf32> {
  %0 = linalg.fill ins(%value : f32) outs(%a : tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}
