// RUN: qfuse-opt %s -inline -split-input-file -verify-diagnostics | filecheck %s

// CHECK-LABEL: @main
// CHECK-NEXT: %[[A:.*]] = arith.addi %arg0, %arg0
// CHECK-NEXT: %[[B:.*]] = arith.addi %[[A]], %[[A]]
// CHECK-NEXT: %[[C:.*]] = call @outside(%[[B]])
// CHECK-NEXT: return %[[C]]
// CHECK-NEXT: }
// CHECK-NEXT: func.func private @outside
func.func @main(%x: i32) -> i32 {
  %0 = call @four_times(%x) : (i32) -> i32
  %1 = call @outside(%0) : (i32) -> i32
  return %1 : i32
}
func.func private @four_times(%x: i32) -> i32 {
  %0 = call @twice(%x) : (i32) -> i32
  %1 = call @twice(%0) : (i32) -> i32
  return %1 : i32
}
func.func private @twice(%x: i32) -> i32 {
  %0 = arith.addi %x, %x : i32
  return %0 : i32
}
func.func private @outside(i32) -> i32

// -----

func.func @ping() {
  // expected-error@+1 {{is recursive, and cannot be inlined: @ping -> @pong -> @ping}}
  call @pong() : () -> ()
  return
}
func.func @pong() {
  call @ping() : () -> ()
  return
}
