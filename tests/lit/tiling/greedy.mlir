// RUN: qfuse-opt %s -test-linalg-greedy-fusion | filecheck %s

// CHECK-LABEL: func.func @accumulates_once
// CHECK-NOT: linalg
// CHECK: scf.for %[[REPEAT:[^ ]+]] =
// CHECK: scf.for
// CHECK: %[[FIRST:[^ ]+]] = arith.cmpi eq, %[[REPEAT]],
// CHECK: scf.if %[[FIRST]] {
// CHECK: linalg.matvec
// CHECK-NEXT: }
// CHECK-NEXT: linalg.mul
func.func @accumulates_once(%a: memref<8x5xi32>, %x: memref<5xi32>, %y: memref<8xi32>) {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %c8 = arith.constant 8 : index
  linalg.matvec ins(%a, %x : memref<8x5xi32>, memref<5xi32>) outs(%y : memref<8xi32>)
  scf.for %repeat = %c0 to %c8 step %c4 {
    scf.for %i = %c0 to %c8 step %c4 {
      %v = memref.subview %y[%i] [4] [1] : memref<8xi32> to memref<4xi32, strided<[1], offset: ?>>
      linalg.mul ins(%v, %v : memref<4xi32, strided<[1], offset: ?>>, memref<4xi32, strided<[1], offset: ?>>)
          outs(%v : memref<4xi32, strided<[1], offset: ?>>)
    }
  }
  return
}

// CHECK-LABEL: func.func @chain_of_tensors
// CHECK-NOT: {{linalg|tensor.pad}}
// CHECK: scf.for
// CHECK: linalg.add
// CHECK: tensor.pad
// CHECK-NOT: scf.if
// CHECK: tensor.insert_slice
func.func @chain_of_tensors(%x: tensor<5xi32>, %init: tensor<8xi32>, %fill: i32) -> tensor<8xi32> {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c8 = arith.constant 8 : index
  %sum = linalg.add ins(%x, %x : tensor<5xi32>, tensor<5xi32>) outs(%x : tensor<5xi32>) -> tensor<5xi32>
  %padded = tensor.pad %sum low[3] high[0] {
  ^bb0(%i: index):
    tensor.yield %fill : i32
  } : tensor<5xi32> to tensor<8xi32>
  %result = scf.for %i = %c0 to %c8 step %c2 iter_args(%whole = %init) -> tensor<8xi32> {
    %part = tensor.extract_slice %padded[%i] [2] [1] : tensor<8xi32> to tensor<2xi32>
    %next = tensor.insert_slice %part into %whole[%i] [2] [1] : tensor<2xi32> into tensor<8xi32>
    scf.yield %next : tensor<8xi32>
  }
  return %result : tensor<8xi32>
}
