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

// -----

// CHECK-LABEL: @equal_regions
// CHECK-NEXT: %[[A:.*]] = tensor.generate
// CHECK: %[[B:.*]] = tensor.generate
// CHECK-NOT: tensor.generate
// CHECK: return %[[A]], %[[A]], %[[B]]
func.func @equal_regions() -> (tensor<2x2xindex>, tensor<2x2xindex>, tensor<2x2xindex>) {
  %0 = tensor.generate {
  ^bb0(%i: index, %j: index):
    tensor.yield %i : index
  } : tensor<2x2xindex>
  %1 = tensor.generate {
  ^bb0(%i: index, %j: index):
    tensor.yield %i : index
  } : tensor<2x2xindex>
  %2 = tensor.generate {
  ^bb0(%i: index, %j: index):
    tensor.yield %j : index
  } : tensor<2x2xindex>
  return %0, %1, %2 : tensor<2x2xindex>, tensor<2x2xindex>, tensor<2x2xindex>
}

// -----

#each = affine_map<(i) -> (i)>
// CHECK-LABEL: @nested_loops_have_their_own_indices
// CHECK: linalg.index 0
// CHECK: linalg.index 0
func.func @nested_loops_have_their_own_indices(%t: tensor<4xindex>) -> tensor<4xindex> {
  %0 = linalg.generic {indexing_maps = [#each], iterator_types = ["parallel"]} outs(%t : tensor<4xindex>) {
  ^bb0(%a: index):
    %i = linalg.index 0 : index
    %1 = linalg.generic {indexing_maps = [#each], iterator_types = ["parallel"]} outs(%t : tensor<4xindex>) {
    ^bb0(%b: index):
      %j = linalg.index 0 : index
      linalg.yield %j : index
    } -> tensor<4xindex>
    %2 = tensor.extract %1[%i] : tensor<4xindex>
    linalg.yield %2 : index
  } -> tensor<4xindex>
  return %0 : tensor<4xindex>
}
