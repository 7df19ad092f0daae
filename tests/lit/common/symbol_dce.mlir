// RUN: qfuse-opt %s -symbol-dce | filecheck %s

// CHECK: @main
// CHECK-NOT: @unreached
// CHECK: private @called
// CHECK-NOT: @unreached
// CHECK: private @mentioned
// CHECK-NOT: @unreached
func.func @main() attributes {also = [{function = @mentioned}]} {
  call @called() : () -> ()
  return
}
func.func private @unreached() {
  call @unreached_too() : () -> ()
  return
}
func.func private @called()
func.func private @mentioned()
func.func private @unreached_too() {
  call @unreached() : () -> ()
  return
}
