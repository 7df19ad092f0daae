// RUN: qfuse-opt %s -transform-unranked-hlo | filecheck %s --check-prefix=FLAT
// RUN: qfuse-opt %s -transform-unranked-hlo -test-shape-to-descriptors | filecheck %s

// FLAT: %[[SHAPE:[^ ]+]] = shape.shape_of %arg0
// FLAT-NEXT: shape.num_elements %[[SHAPE]]
// FLAT: %[[SUM:[^ ]+]] = mhlo.add {{.*}} : tensor<?xf32>
// FLAT-NEXT: mhlo.dynamic_reshape %[[SUM]], %[[SHAPE]]
// CHECK: %[[RANK:[^ ]+]] = tensor.rank %arg0
// CHECK-NEXT: tensor.generate %[[RANK]]
// CHECK: scf.for
// CHECK: arith.muli
func.func @unranked(%x: tensor<*xf32>, %y: tensor<*xf32>) -> tensor<*xf32> {
  %0 = mhlo.add %x, %y : tensor<*xf32>
  return %0 : tensor<*xf32>
}

// FLAT-LABEL: func.func @ranked
// FLAT-NEXT: mhlo.tanh %arg0
func.func @ranked(%x: tensor<?x2xf32>) -> tensor<?x2xf32> {
  %0 = mhlo.tanh %x : tensor<?x2xf32>
  return %0 : tensor<?x2xf32>
}
