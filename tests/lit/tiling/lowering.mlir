// RUN: qfuse-opt %s -linalg-generalize-named-ops | filecheck %s --check-prefix=GENERIC
// RUN: qfuse-opt %s -lower-affine | filecheck %s --check-prefix=ARITH
// RUN: qfuse-opt %s -resolve-shaped-type-result-dims -canonicalize | filecheck %s --check-prefix=DIMS

// GENERIC: affine_map<(d0, d1, d2, d3) -> (d0, d1 * 2 + d3 * 3, d2)>
// GENERIC-LABEL: func.func @strided
// GENERIC: linalg.generic {{.*}} iterator_types = ["parallel", "parallel", "parallel", "reduction"]} {{.*}} attrs = {kept}
// GENERIC: arith.extsi
// GENERIC: arith.extsi
// GENERIC: arith.muli
// GENERIC: arith.addi
func.func @strided(%x: memref<1x10x4xi8>, %w: memref<2x4xi8>, %y: memref<1x4x4xi32>) {
  linalg.depthwise_conv_1d_nwc_wc {kept, strides = dense<2> : tensor<1xi64>, dilations = dense<3> : tensor<1xi64>}
      ins(%x, %w : memref<1x10x4xi8>, memref<2x4xi8>) outs(%y : memref<1x4x4xi32>)
  return
}

// ARITH-LABEL: func.func @last_tile
// ARITH-NOT: affine.
// ARITH: %[[SIZE:[^ ]+]] = arith.minsi
// ARITH-NEXT: return %[[SIZE]]
func.func @last_tile(%i: index, %n: index) -> index {
  %size = affine.min affine_map<(i)[n] -> (8, n - i)>(%i)[%n]
  return %size : index
}

// DIMS-LABEL: func.func @size_of_a_result
// DIMS-NOT: {{linalg|tensor.pad}}
// DIMS: %[[SIZE:[^ ]+]] = tensor.dim %arg0
// DIMS-NEXT: affine.apply #{{.*}}(%[[SIZE]])
func.func @size_of_a_result(%x: tensor<?xf32>, %value: f32) -> index {
  %c0 = arith.constant 0 : index
  %filled = linalg.fill ins(%value : f32) outs(%x : tensor<?xf32>) -> tensor<?xf32>
  %padded = tensor.pad %filled low[1] high[2] {
  ^bb0(%i: index):
    tensor.yield %value : f32
  } : tensor<?xf32> to tensor<?xf32>
  %size = tensor.dim %padded, %c0 : tensor<?xf32>
  return %size : index
}
