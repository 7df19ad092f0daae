// RUN: qfuse-opt %s -canonicalize | filecheck %s

// CHECK-LABEL: @folds_with_wraparound
// CHECK-NEXT: %[[C:.*]] = arith.constant -56 : i8
// CHECK-NEXT: return %[[C]]
func.func @folds_with_wraparound() -> i8 {
  %0 = arith.constant 100 : i8
  %1 = arith.addi %0, %0 : i8
  return %1 : i8
}

// CHECK-LABEL: @identities
// CHECK-NEXT: %[[ZERO:.*]] = arith.constant 0
// CHECK-NEXT: %[[NEGATED:.*]] = arith.subi %[[ZERO]], %arg0
// CHECK-NEXT: return %arg0, %[[NEGATED]]
func.func @identities(%x: i32) -> (i32, i32) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %0 = arith.addi %zero, %x : i32
  %1 = arith.muli %0, %one : i32
  %2 = arith.subi %1, %zero : i32
  %3 = arith.shli %2, %zero : i32
  %4 = arith.shrsi %3, %zero : i32
  %5 = arith.subi %zero, %x : i32
  return %4, %5 : i32, i32
}

// CHECK-LABEL: @one_of_each_constant_at_the_top
// CHECK-NEXT: %[[C:.*]] = arith.constant 7
// CHECK-NEXT: scf.for
// CHECK-NEXT: memref.store %[[C]]
// CHECK-NEXT: }
// CHECK-NEXT: return %[[C]]
func.func @one_of_each_constant_at_the_top(%n: index, %m: memref<?xi32>) -> i32 {
  scf.for %i = %n to %n step %n {
    %0 = arith.constant 7 : i32
    memref.store %0, %m[%i] : memref<?xi32>
  }
  %1 = arith.constant 7 : i32
  return %1 : i32
}

// CHECK-LABEL: @an_index_out_of_range_is_left_to_run_time
// CHECK: tensor.extract
func.func @an_index_out_of_range_is_left_to_run_time() -> i8 {
  %t = arith.constant dense<[1, 2]> : tensor<2xi8>
  %i = arith.constant 2 : index
  %0 = tensor.extract %t[%i] : tensor<2xi8>
  return %0 : i8
}

// CHECK-LABEL: @a_huge_splat_is_not_spelled_out
// CHECK: arith.muli
func.func @a_huge_splat_is_not_spelled_out() -> tensor<2000000000xi64> {
  %0 = arith.constant dense<3> : tensor<2000000000xi64>
  %1 = arith.muli %0, %0 : tensor<2000000000xi64>
  return %1 : tensor<2000000000xi64>
}
