// RUN: qfuse-opt %s -linalg-generalize-named-ops -linalg-sink-reshapes -form-kernels | filecheck %s

!m = tensor<4x4xf32>
!v = tensor<16xf32>
// CHECK-LABEL: func.func @across_a_reshape
// CHECK: kernel.fused
// CHECK-NOT: kernel.fused
// CHECK: tensor.collapse_shape
// CHECK-NEXT: return
func.func @across_a_reshape(%x: !m, %out: !v) -> !v {
  %0 = linalg.matmul ins(%x, %x : !m, !m) outs(%x : !m) -> !m
  %1 = tensor.collapse_shape %0 [[0, 1]] : !m into !v
  %2 = linalg.mul ins(%1, %1 : !v, !v) outs(%out : !v) -> !v
  return %2 : !v
}

// CHECK-LABEL: func.func @other_operand_has_the_new_shape
// CHECK: kernel.fused
// CHECK: tensor.collapse_shape
// CHECK: kernel.fused
func.func @other_operand_has_the_new_shape(%x: !m, %y: !v) -> !v {
  %0 = linalg.matmul ins(%x, %x : !m, !m) outs(%x : !m) -> !m
  %1 = tensor.collapse_shape %0 [[0, 1]] : !m into !v
  %2 = linalg.mul ins(%1, %y : !v, !v) outs(%y : !v) -> !v
  return %2 : !v
}

// CHECK-LABEL: func.func @sums_are_returned_too
// CHECK-COUNT-2: kernel.fused
func.func @sums_are_returned_too(%x: !m) -> (!m, !m) {
  %0 = linalg.matmul ins(%x, %x : !m, !m) outs(%x : !m) -> !m
  %1 = linalg.mul ins(%0, %x : !m, !m) outs(%x : !m) -> !m
  return %0, %1 : !m, !m
}
