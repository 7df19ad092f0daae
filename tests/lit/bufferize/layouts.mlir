// RUN: qfuse-opt %s -resolve-buffer-layouts -split-input-file -verify-diagnostics | filecheck %s

!any = memref<4x6xf32, strided<[?, ?], offset: ?>>
// CHECK-LABEL: func.func @strides(%arg0: memref<4x6xf32>, %arg1: index)
// CHECK: to memref<2x3xf32, strided<[6, 2], offset: 6>>
// CHECK: %[[ROOM:[^ ]+]] = memref.alloc() : memref<8xf32>
// CHECK-NEXT: memref.subview %[[ROOM]][0] [%
func.func @strides(%m: !any, %n: index) {
  %view = memref.subview %m[1, 0] [2, 3] [1, 2] : !any to memref<2x3xf32, strided<[?, ?], offset: ?>>
  %size = affine.min affine_map<(n) -> (8, n)>(%n)
  %scratch = memref.alloc(%size) : memref<?xf32>
  return
}

// -----

func.func @unbounded(%n: index) {
  // expected-error@+1 {{has no bound that is known at compile time}}
  %scratch = memref.alloc(%n) : memref<?xf32>
  return
}
