// RUN: qfuse-opt %s -split-input-file -verify-diagnostics -specialize-shapes="shapes=3x4,1" | filecheck %s

// CHECK: @tosa(%arg0: tensor<3x4xf32>, %arg1: tensor<1xf32>) -> tensor<12xf32>
// CHECK: tosa.add {{.*}} : (tensor<12xf32>, tensor<1xf32>) -> tensor<12xf32>
func.func @tosa(%x: tensor<?x4xf32>, %y: tensor<?xf32>) -> tensor<*xf32> {
  %flat = tosa.const_shape {values = dense<-1> : tensor<1xindex>} : () -> !tosa.shape<1>
  %0 = tosa.reshape %x, %flat : (tensor<?x4xf32>, !tosa.shape<1>) -> tensor<?xf32>
  %1 = tosa.add %0, %y : (tensor<?xf32>, tensor<?xf32>) -> tensor<*xf32>
  return %1 : tensor<*xf32>
}

// -----

// CHECK-LABEL: @tensors
// CHECK-NEXT: %[[FLAT:.+]] = tensor.collapse_shape {{.*}} into tensor<12xf32>
// CHECK-NEXT: %[[EMPTY:.+]] = tensor.empty() : tensor<12xf32>
// CHECK-NEXT: linalg.copy ins(%[[FLAT]] : tensor<12xf32>) outs(%[[EMPTY]] : tensor<12xf32>) -> tensor<12xf32>
func.func @tensors(%x: tensor<?x?xf32>, %y: tensor<1xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %0 = tensor.collapse_shape %x [[0, 1]] : tensor<?x?xf32> into tensor<?xf32>
  %size = tensor.dim %0, %c0 : tensor<?xf32>
  %1 = tensor.empty(%size) : tensor<?xf32>
  %2 = linalg.copy ins(%0 : tensor<?xf32>) outs(%1 : tensor<?xf32>) -> tensor<?xf32>
  return %2 : tensor<?xf32>
}

// -----

// CHECK: @depends_on_contents(%arg0: tensor<3x4xf32>, %arg1: tensor<1xindex>) -> tensor<?x4xf32>
func.func @depends_on_contents(%x: tensor<?x4xf32>, %counts: tensor<1xindex>) -> tensor<?x4xf32> {
  %c0 = arith.constant 0 : index
  %rows = tensor.extract %counts[%c0] : tensor<1xindex>
  %0 = tensor.extract_slice %x[0, 0] [%rows, 4] [1, 1] : tensor<?x4xf32> to tensor<?x4xf32>
  return %0 : tensor<?x4xf32>
}

// -----

func.func @does_not_fit(%x: tensor<?x4xf32>, %y: tensor<1xf32>) -> tensor<?x5xf32> {
  %shape = tosa.const_shape {values = dense<[-1, 5]> : tensor<2xindex>} : () -> !tosa.shape<2>
  // expected-error@+1 {{cannot reshape 12 elements into [-1, 5]}}
  %0 = tosa.reshape %x, %shape : (tensor<?x4xf32>, !tosa.shape<2>) -> tensor<?x5xf32>
  return %0 : tensor<?x5xf32>
}
