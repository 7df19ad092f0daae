// RUN: qfuse-opt %s | qfuse-opt | filecheck %s

// CHECK: tosa.variable @total = dense<[1, 2]> : tensor<2xi32>
// CHECK: tosa.variable @calls : tensor<i32>
tosa.variable @total = dense<[1, 2]> : tensor<2xi32>
tosa.variable @calls : tensor<i32>

// Adds x to the total n times, and gives that, or its complement if it is not wanted. It also counts the wanted calls.
func.func @main(%x: tensor<2xi32>, %n: tensor<i32>, %wanted: tensor<1xi1>) -> (tensor<2xi32>, tensor<i32>) {
  %one = "tosa.const"() <{values = dense<1> : tensor<i32>}> : () -> tensor<i32>
  // CHECK: tosa.while_loop (%{{.*}} = %{{.*}}) : (tensor<i32>) -> tensor<i32> {
  %end = tosa.while_loop (%i = %one) : (tensor<i32>) -> tensor<i32> {
    %more = tosa.greater_equal %n, %i : (tensor<i32>, tensor<i32>) -> tensor<i1>
    tosa.yield %more : tensor<i1>
  } do {
  ^bb0(%i: tensor<i32>):
    // CHECK: tosa.variable_read @total : tensor<2xi32>
    %old = tosa.variable_read @total : tensor<2xi32>
    %new = tosa.add %old, %x : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi32>
    // CHECK: tosa.variable_write @total, %{{.*}} : tensor<2xi32>
    tosa.variable_write @total, %new : tensor<2xi32>
    %next = tosa.add %i, %one : (tensor<i32>, tensor<i32>) -> tensor<i32>
    tosa.yield %next : tensor<i32>
  }
  %total = tosa.variable_read @total : tensor<2xi32>
  // CHECK: tosa.cond_if %{{.*}} (%{{.*}} = %{{.*}}) : tensor<1xi1> (tensor<2xi32>) -> (tensor<2xi32>) {
  %y = tosa.cond_if %wanted (%t = %total) : tensor<1xi1> (tensor<2xi32>) -> tensor<2xi32> {
  ^bb0(%t: tensor<2xi32>):
    %before = tosa.variable_read @calls : tensor<i32>
    %after = tosa.add %before, %one : (tensor<i32>, tensor<i32>) -> tensor<i32>
    tosa.variable_write @calls, %after : tensor<i32>
    tosa.yield %t : tensor<2xi32>
  } else {
  ^bb0(%t: tensor<2xi32>):
    %flipped = tosa.bitwise_not %t : (tensor<2xi32>) -> tensor<?xi32>
    tosa.yield %flipped : tensor<?xi32>
  }
  %calls = tosa.variable_read @calls : tensor<i32>
  return %y, %calls : tensor<2xi32>, tensor<i32>
}
