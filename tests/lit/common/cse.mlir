// RUN: qfuse-opt %s -cse -split-input-file | filecheck %s

// CHECK-LABEL: @commuted
// CHECK-NEXT: %[[SUM:.*]] = arith.addi %arg0, %arg1
// CHECK-NEXT: %[[A:.*]] = arith.subi %arg0, %arg1
// CHECK-NEXT: %[[B:.*]] = arith.subi %arg1, %arg0
// CHECK-NEXT: return %[[SUM]], %[[SUM]], %[[A]], %[[B]]
func.func @commuted(%x: i32, %y: i32) -> (i32, i32, i32, i32) {
  %0 = arith.addi %x, %y : i32
  %1 = arith.addi %y, %x : i32
  %2 = arith.subi %x, %y : i32
  %3 = arith.subi %y, %x : i32
  return %0, %1, %2, %3 : i32, i32, i32, i32
}

// -----

// CHECK-LABEL: @signed_zeros_differ
// CHECK-NEXT: arith.constant 0.0
// CHECK-NEXT: arith.constant -0.0
func.func @signed_zeros_differ() -> (f32, f32) {
  %0 = arith.constant 0.0 : f32
  %1 = arith.constant -0.0 : f32
  return %0, %1 : f32, f32
}

// -----

// CHECK-LABEL: @only_dominating_ops_are_reused
// CHECK-NEXT: %[[OUTER:.*]] = arith.addi
// CHECK-NEXT: scf.if
// CHECK-NEXT: arith.muli %[[OUTER]], %arg1
// CHECK: else
// CHECK-NEXT: arith.muli %[[OUTER]], %arg1
func.func @only_dominating_ops_are_reused(%c: i1, %x: i32) -> (i32, i32) {
  %outer = arith.addi %x, %x : i32
  %r = "scf.if"(%c) ({
    %0 = arith.addi %x, %x : i32
    %1 = arith.muli %0, %x : i32
    scf.yield %1 : i32
  }, {
    %1 = arith.muli %outer, %x : i32
    scf.yield %1 : i32
  }) : (i1) -> i32
  return %outer, %r : i32, i32
}

// -----

// CHECK-LABEL: @loads_stay
// CHECK-NEXT: memref.load
// CHECK-NEXT: memref.store
// CHECK-NEXT: memref.load
func.func @loads_stay(%m: memref<i32>, %x: i32) -> (i32, i32) {
  %0 = memref.load %m[] : memref<i32>
  memref.store %x, %m[] : memref<i32>
  %1 = memref.load %m[] : memref<i32>
  return %0, %1 : i32, i32
}
