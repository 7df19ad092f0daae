// RUN: qfuse-opt %s -linalg-generalize-named-ops -linalg-fuse-elementwise-ops | filecheck %s

!v = tensor<8xf32>
// CHECK-LABEL: func.func @one_user
// CHECK: arith.mulf
// CHECK-NEXT: arith.addf
func.func @one_user(%x: !v, %out: !v) -> !v {
  %0 = linalg.mul ins(%x, %x : !v, !v) outs(%out : !v) -> !v
  %1 = linalg.add ins(%0, %x : !v, !v) outs(%out : !v) -> !v
  return %1 : !v
}

// CHECK-LABEL: func.func @two_users
// CHECK: arith.mulf
// CHECK-NEXT: linalg.yield
// CHECK: linalg.generic
// CHECK-NEXT: ^bb0
// CHECK-NEXT: arith.addf
func.func @two_users(%x: !v, %out: !v) -> (!v, !v) {
  %0 = linalg.mul ins(%x, %x : !v, !v) outs(%out : !v) -> !v
  %1 = linalg.add ins(%0, %x : !v, !v) outs(%out : !v) -> !v
  return %0, %1 : !v, !v
}
