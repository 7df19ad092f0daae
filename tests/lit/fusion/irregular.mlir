// RUN: qfuse-opt %s -linalg-lower-irregular-ops | filecheck %s

!v = tensor<8xi32>
!s = tensor<i32>
#two = {
  indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>, affine_map<(i) -> ()>],
  iterator_types = ["reduction"]
}
// CHECK-LABEL: func.func @independent
// CHECK-NOT: scf.for
// CHECK: arith.addi
// CHECK-NEXT: linalg.yield
// CHECK: arith.maxsi
// CHECK-NEXT: linalg.yield
func.func @independent(%v: !v, %init: !s) -> (!s, !s) {
  %r:2 = linalg.generic #two ins(%v : !v) outs(%init, %init : !s, !s) {
  ^bb0(%x: i32, %sum: i32, %most: i32):
    %0 = arith.addi %x, %sum : i32
    %1 = arith.maxsi %x, %most : i32
    linalg.yield %0, %1 : i32, i32
  } -> (!s, !s)
  return %r#0, %r#1 : !s, !s
}

// CHECK-LABEL: func.func @coupled
// CHECK-NOT: linalg
// CHECK: scf.for
// CHECK-COUNT-2: tensor.insert
func.func @coupled(%v: !v, %init: !s) -> (!s, !s) {
  %r:2 = linalg.generic #two ins(%v : !v) outs(%init, %init : !s, !s) {
  ^bb0(%x: i32, %sum: i32, %most: i32):
    %0 = arith.addi %x, %sum : i32
    %1 = arith.maxsi %0, %most : i32
    linalg.yield %0, %1 : i32, i32
  } -> (!s, !s)
  return %r#0, %r#1 : !s, !s
}
