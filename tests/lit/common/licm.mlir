// RUN: qfuse-opt %s -loop-invariant-code-motion | filecheck %s

// CHECK-LABEL: @each_op_leaves_the_loops_that_it_can
// CHECK-NEXT: arith.muli
// CHECK-NEXT: arith.subi
// CHECK-NEXT: scf.for
// CHECK-NEXT: arith.addi
// CHECK-NEXT: scf.for
// CHECK-NEXT: memref.load
// CHECK-NEXT: memref.store
func.func @each_op_leaves_the_loops_that_it_can(%n: index, %m: memref<?xindex>) {
  scf.for %i = %n to %n step %n {
    scf.for %j = %n to %n step %n {
      %0 = arith.muli %n, %n : index
      %1 = arith.subi %0, %n : index
      %2 = arith.addi %1, %i : index
      %3 = memref.load %m[%n] : memref<?xindex>
      memref.store %3, %m[%2] : memref<?xindex>
    }
  }
  return
}

// CHECK-LABEL: @what_can_fail_stays_in_a_loop_that_may_not_run
// CHECK-NEXT: arith.constant 2
// CHECK-NEXT: arith.divsi %arg0, %c2
// CHECK-NEXT: scf.for
// CHECK-NEXT: arith.divsi %arg0, %arg0
// CHECK-NEXT: tensor.extract
func.func @what_can_fail_stays_in_a_loop_that_may_not_run(%n: index, %t: tensor<?xi8>) {
  scf.for %i = %n to %n step %n {
    %two = arith.constant 2 : index
    %0 = arith.divsi %n, %n : index
    %1 = arith.divsi %n, %two : index
    %2 = tensor.extract %t[%n] : tensor<?xi8>
  }
  return
}

// CHECK-LABEL: @what_can_fail_leaves_a_loop_that_must_run
// CHECK-NEXT: tensor.extract
// CHECK-NEXT: scf.forall
func.func @what_can_fail_leaves_a_loop_that_must_run(%n: index, %t: tensor<?xi8>) {
  scf.forall (%i) in (4) {
    %0 = tensor.extract %t[%n] : tensor<?xi8>
  }
  return
}

// CHECK-LABEL: @a_region_that_uses_the_counter_stays
// CHECK-NEXT: scf.for
// CHECK-NEXT: scf.if
func.func @a_region_that_uses_the_counter_stays(%n: index, %c: i1) {
  scf.for %i = %n to %n step %n {
    %0 = scf.if %c -> index {
      scf.yield %i : index
    } else {
      scf.yield %n : index
    }
  }
  return
}
