// RUN: qfuse-opt %s -expand-tensor-ops | filecheck %s

// CHECK-LABEL: func.func @pads
// CHECK: %[[AROUND:[^ ]+]] = linalg.generic
// CHECK: linalg.index 0
// CHECK: %[[INNER:[^ ]+]] = tensor.insert_slice %arg0 into %[[AROUND]][1] [2] [1]
// CHECK-NEXT: tensor.pad %[[INNER]]
func.func @pads(%x: tensor<2xindex>, %value: index) -> tensor<6xindex> {
  %varying = tensor.pad %x low[1] high[1] {
  ^bb0(%i: index):
    tensor.yield %i : index
  } : tensor<2xindex> to tensor<4xindex>
  %uniform = tensor.pad %varying low[1] high[1] {
  ^bb0(%i: index):
    tensor.yield %value : index
  } : tensor<4xindex> to tensor<6xindex>
  return %uniform : tensor<6xindex>
}

// CHECK-LABEL: func.func @sizes
// CHECK-NEXT: arith.constant dense<[2, 3]> : tensor<2xindex>
// CHECK-NEXT: tensor.extract
// CHECK-NEXT: tensor.dim %arg1
func.func @sizes(%static: tensor<2x3xf32>, %dynamic: tensor<?xf32>, %axis: index) -> (index, index) {
  %0 = tensor.dim %static, %axis : tensor<2x3xf32>
  %1 = tensor.dim %dynamic, %axis : tensor<?xf32>
  return %0, %1 : index, index
}

// CHECK-LABEL: func.func @arithmetic
// CHECK: linalg.generic
// CHECK: arith.cmpf olt, %{{.*}} : f32
// CHECK-NOT: arith.cmpf
func.func @arithmetic(%x: tensor<?x2xf32>, %y: tensor<?x2xf32>) -> tensor<?x2xi1> {
  %0 = arith.cmpf olt, %x, %y : tensor<?x2xf32>
  return %0 : tensor<?x2xi1>
}
