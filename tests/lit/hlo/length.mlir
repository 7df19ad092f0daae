// RUN: qfuse-opt %s -hlo-propagate-layouts -hlo-legalize-to-linalg -split-input-file -verify-diagnostics | filecheck %s

// Each dynamic size is the length, which a reshape keeps in a group of its own.
// CHECK-LABEL: @heads
// CHECK: %[[N:.*]] = arith.minsi
// CHECK-NOT: tensor.from_elements
// CHECK: tensor.empty(%[[N]]) : tensor<1x?x6xf32>
// CHECK: tensor.collapse_shape {{.*}} into tensor<?x6xf32>
// CHECK: tensor.expand_shape {{.*}} output_shape [%[[N]], 2, 3]
// CHECK: tensor.empty() : tensor<2x3xf32>
// CHECK: "reduction"
func.func @heads(%length: index, %x: tensor<1x8x6xf32>, %bias: tensor<6xf32>) -> tensor<2x3xf32>
    attributes {qfuse.capacity = 8} {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c6 = arith.constant 6 : index
  %c8 = arith.constant 8 : index
  %floor = arith.maxsi %length, %c2 : index
  %n = arith.minsi %floor, %c8 : index
  %whole = tensor.from_elements %c1, %n, %c6 : tensor<3xindex>
  %split = tensor.from_elements %n, %c2, %c3 : tensor<3xindex>
  %zero = mhlo.constant dense<0.0> : tensor<f32>
  %0 = tensor.extract_slice %x[0, 0, 0] [1, %n, 6] [1, 1, 1] : tensor<1x8x6xf32> to tensor<1x?x6xf32>
  %1 = "mhlo.dynamic_broadcast_in_dim"(%bias, %whole) {broadcast_dimensions = dense<2> : tensor<1xi64>}
    : (tensor<6xf32>, tensor<3xindex>) -> tensor<1x?x6xf32>
  %2 = mhlo.add %0, %1 : tensor<1x?x6xf32>
  %3 = mhlo.dynamic_reshape %2, %split : (tensor<1x?x6xf32>, tensor<3xindex>) -> tensor<?x2x3xf32>
  %4 = mhlo.reduce(%3 init: %zero) applies mhlo.add across dimensions = [0]
    : (tensor<?x2x3xf32>, tensor<f32>) -> tensor<2x3xf32>
  return %4 : tensor<2x3xf32>
}

// -----

// expected-error @+1 {{has a capacity, so it must move its first argument into range}}
func.func @no_length(%x: tensor<?xf32>) -> tensor<?xf32> attributes {qfuse.capacity = 8} {
  %0 = mhlo.negate %x : tensor<?xf32>
  return %0 : tensor<?xf32>
}
