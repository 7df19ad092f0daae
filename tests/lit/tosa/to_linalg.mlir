// RUN: qfuse-opt %s -split-input-file -verify-diagnostics -tosa-to-linalg | filecheck %s

// CHECK-LABEL: @moves_without_loops
// CHECK: %[[PADDED:.+]] = tensor.pad %arg0 low[0, 1] high[0, 2]
// CHECK: %[[CUT:.+]] = tensor.extract_slice %[[PADDED]][1, 0] [1, 6] [1, 1]
// CHECK: %[[FIRST:.+]] = tensor.insert_slice %[[PADDED]] into %{{.+}}[0, 0] [2, 6] [1, 1]
// CHECK: tensor.insert_slice %[[CUT]] into %[[FIRST]][2, 0] [1, 6] [1, 1]
// CHECK-NOT: linalg.generic
func.func @moves_without_loops(%x: tensor<2x3xi8>) -> tensor<3x6xi8> {
  %fill = "tosa.const"() {values = dense<-3> : tensor<1xi8>} : () -> tensor<1xi8>
  %padding = tosa.const_shape {values = dense<[0, 0, 1, 2]> : tensor<4xindex>} : () -> !tosa.shape<4>
  %start = tosa.const_shape {values = dense<[1, 0]> : tensor<2xindex>} : () -> !tosa.shape<2>
  %size = tosa.const_shape {values = dense<-1> : tensor<2xindex>} : () -> !tosa.shape<2>
  %0 = tosa.pad %x, %padding, %fill : (tensor<2x3xi8>, !tosa.shape<4>, tensor<1xi8>) -> tensor<2x6xi8>
  %1 = tosa.slice %0, %start, %size : (tensor<2x6xi8>, !tosa.shape<2>, !tosa.shape<2>) -> tensor<1x6xi8>
  %2 = tosa.concat %0, %1 {axis = 0 : i32} : (tensor<2x6xi8>, tensor<1x6xi8>) -> tensor<3x6xi8>
  return %2 : tensor<3x6xi8>
}

// -----

// CHECK-LABEL: @transposed_weights
// CHECK-NEXT: arith.constant dense<{{\[}}[1, 3], [2, 4]]>
// CHECK-NEXT: return
func.func @transposed_weights() -> tensor<2x2xi8> {
  %0 = "tosa.const"() {values = dense<[[1, 2], [3, 4]]> : tensor<2x2xi8>} : () -> tensor<2x2xi8>
  %1 = tosa.transpose %0 {perms = array<i32: 1, 0>} : (tensor<2x2xi8>) -> tensor<2x2xi8>
  return %1 : tensor<2x2xi8>
}

// -----

// CHECK-LABEL: @vaguer_result
// CHECK: math.tanh
// CHECK: tensor.cast %{{.+}} : tensor<4xf32> to tensor<?xf32>
func.func @vaguer_result(%x: tensor<4xf32>) -> tensor<?xf32> {
  %0 = tosa.tanh %x : (tensor<4xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

func.func @unranked(%x: tensor<*xf32>) -> tensor<*xf32> {
  // expected-error@+1 {{failed to legalize operation 'tosa.abs': it has a shape that is unknown}}
  %0 = tosa.abs %x : (tensor<*xf32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}
