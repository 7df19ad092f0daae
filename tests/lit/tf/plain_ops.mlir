// RUN: qfuse-opt %s -canonicalize -xla-legalize-tf -split-input-file -verify-diagnostics | filecheck %s

// CHECK-LABEL: func.func @broadcasts_only_where_shapes_may_differ
// CHECK: mhlo.add %arg0, %arg0 : tensor<2x3xf32>
// CHECK: chlo.broadcast_multiply
// CHECK: mhlo.tanh %arg2 : tensor<*xf32>
func.func @broadcasts_only_where_shapes_may_differ(%x: tensor<2x3xf32>, %y: tensor<3xf32>, %z: tensor<*xf32>)
    -> (tensor<2x3xf32>, tensor<*xf32>) {
  %0 = "tf.AddV2"(%x, %x) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  %1 = "tf.Mul"(%0, %y) : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xf32>
  %2 = "tf.Tanh"(%z) : (tensor<*xf32>) -> tensor<*xf32>
  return %1, %2 : tensor<2x3xf32>, tensor<*xf32>
}

// CHECK-LABEL: func.func @unknown_ranks_may_differ
// CHECK: chlo.broadcast_add %arg0, %arg1
// CHECK: mhlo.multiply
func.func @unknown_ranks_may_differ(%x: tensor<*xf32>, %y: tensor<*xf32>) -> tensor<*xf32> {
  %0 = "tf.AddV2"(%x, %y) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %1 = "tf.Mul"(%0, %0) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  return %1 : tensor<*xf32>
}

// CHECK-LABEL: func.func @an_invariant_is_not_carried
// CHECK: %[[R:.*]] = mhlo.while(%[[I:.*]] = %arg1) : tensor<i32>
// CHECK: chlo.broadcast_compare %[[I]], %arg0
// CHECK: return %arg0, %[[R]]
func.func @an_invariant_is_not_carried(%end: tensor<i32>, %start: tensor<i32>) -> (tensor<i32>, tensor<i32>) {
  %0:2 = "tf.WhileRegion"(%end, %start) ({
  ^bb0(%n: tensor<i32>, %i: tensor<i32>):
    %more = "tf.Less"(%i, %n) : (tensor<i32>, tensor<i32>) -> tensor<i1>
    "tf.Yield"(%more) : (tensor<i1>) -> ()
  }, {
  ^bb0(%n: tensor<i32>, %i: tensor<i32>):
    %next = "tf.AddV2"(%i, %i) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    "tf.Yield"(%n, %next) : (tensor<i32>, tensor<i32>) -> ()
  }) {is_stateless = true} : (tensor<i32>, tensor<i32>) -> (tensor<i32>, tensor<i32>)
  return %0#0, %0#1 : tensor<i32>, tensor<i32>
}

// -----

func.func @an_axis_from_an_input(%x: tensor<2xf32>, %axis: tensor<i32>) -> tensor<4xf32> {
  // expected-error@+1 {{needs a constant scalar for its axis}}
  %0 = "tf.ConcatV2"(%x, %x, %axis) : (tensor<2xf32>, tensor<2xf32>, tensor<i32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @a_branch_that_yields_nothing(%x: tensor<i1>) -> tensor<i1> {
  // expected-error@+1 {{must yield the element types of its results from both regions}}
  %0 = "tf.IfRegion"(%x) ({
    "tf.Yield"(%x) : (tensor<i1>) -> ()
  }, {
    "tf.Yield"() : () -> ()
  }) {is_stateless = true} : (tensor<i1>) -> tensor<i1>
  return %0 : tensor<i1>
}

// -----

func.func @shapes_that_do_not_broadcast(%x: tensor<2xf32>, %y: tensor<3xf32>) -> tensor<3xf32> {
  // expected-error@+1 {{expects operands that broadcast to the shape of its result}}
  %0 = "tf.AddV2"(%x, %y) : (tensor<2xf32>, tensor<3xf32>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}
