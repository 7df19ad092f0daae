// RUN: qfuse-opt %s -xla-hlo-cpu-fusion -xla-hlo-propagate-quant | filecheck %s --check-prefix=SPECS
// RUN: qfuse-opt %s -xla-hlo-cpu-fusion -xla-hlo-propagate-quant -xla-hlo-materialize-quant | filecheck %s

!x = !quant.uniform<i8:f32, 0.5:3>
!w = !quant.uniform<i8:f32:0, {0.25, 0.125}>
!y = !quant.uniform<i8:f32, 3.0:-8>

// The weights' spec follows their transpose, the result's comes back through a reshape, and the bias gets the product.
// SPECS-LABEL: func.func @dense
// SPECS: "generic.transpose", output_specs = [!quant.uniform<i8:f32:1, {2.500000e-01,1.250000e-01}>]
// SPECS: !quant.uniform<i32:f32:0, {1.250000e-01,6.250000e-02}>], logical_kernel = "generic.biased_dot_relu"
// SPECS-SAME: output_specs = [!quant.uniform<i8:f32, 3.000000e+00:-8>]

// CHECK-LABEL: func.func @dense
// CHECK:      %[[BIAS:.*]] = mhlo.constant() <{value = dense<[8, -40]> : tensor<2xi32>}>
// CHECK:      %[[SUMS:.*]] = "mhlo.dot"(%arg0, {{.*}} -> tensor<4x2x!quant.uniform<i32:f32:1, {1.250000e-01,6.250000e-02}>>
// CHECK:      %[[SPREAD:.*]] = "mhlo.broadcast_in_dim"(%[[BIAS]])
// CHECK:      %[[BIASED:.*]] = mhlo.add %[[SUMS]], %[[SPREAD]]
// CHECK:      %[[STORED:.*]] = mhlo.uniform_quantize %[[BIASED]]
// CHECK:      %[[ZERO:.*]] = mhlo.constant() <{value = dense<-8>
// CHECK-NEXT: %[[RELU:.*]] = mhlo.maximum %[[STORED]], %[[ZERO]]
// CHECK-NEXT: %[[FLAT:.*]] = mhlo.reshape %[[RELU]]
// CHECK-NEXT: return %[[FLAT]]
func.func @dense(%x: tensor<4x3x!x>, %w: tensor<2x3x!w>) -> tensor<8x!y> {
  %bias = mhlo.constant dense<[1.0, -2.5]> : tensor<2xf32>
  %zero = mhlo.constant dense<0.0> : tensor<4x2xf32>
  %0 = quant.dcast %x : tensor<4x3x!x> to tensor<4x3xf32>
  %1 = quant.dcast %w : tensor<2x3x!w> to tensor<2x3xf32>
  %2 = "mhlo.transpose"(%1) {permutation = dense<[1, 0]> : tensor<2xi64>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %3 = "mhlo.dot"(%0, %2) : (tensor<4x3xf32>, tensor<3x2xf32>) -> tensor<4x2xf32>
  %4 = "mhlo.broadcast_in_dim"(%bias) {broadcast_dimensions = dense<1> : tensor<1xi64>} : (tensor<2xf32>) -> tensor<4x2xf32>
  %5 = mhlo.add %3, %4 : tensor<4x2xf32>
  %6 = mhlo.maximum %5, %zero : tensor<4x2xf32>
  %7 = mhlo.reshape %6 : (tensor<4x2xf32>) -> tensor<8xf32>
  %8 = quant.qcast %7 : tensor<8xf32> to tensor<8x!y>
  return %8 : tensor<8x!y>
}

// SPECS-LABEL: func.func @padding_with_one_leaves_the_grid
// SPECS: "generic.pad", output_specs = [f32]

// CHECK-LABEL: func.func @padding_with_one_leaves_the_grid
// CHECK: "mhlo.pad"{{.*}} -> tensor<4xf32>
func.func @padding_with_one_leaves_the_grid(%x: tensor<3x!y>) -> tensor<4xf32> {
  %one = mhlo.constant dense<1.0> : tensor<f32>
  %0 = quant.dcast %x : tensor<3x!y> to tensor<3xf32>
  %1 = "mhlo.pad"(%0, %one) {edge_padding_low = dense<1> : tensor<1xi64>, edge_padding_high = dense<0> : tensor<1xi64>,
    interior_padding = dense<0> : tensor<1xi64>} : (tensor<3xf32>, tensor<f32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: func.func @a_custom_call_quantizes_a_constant
// CHECK-NEXT: %[[W:.*]] = mhlo.constant() <{value = dense<[-128, -125, 127]> : tensor<3xi8>}>
// CHECK-NEXT: mhlo.uniform_dequantize %[[W]]
func.func @a_custom_call_quantizes_a_constant() -> tensor<3xf32> {
  %w = mhlo.constant dense<[-1.0, 2.5, 300.0]> : tensor<3xf32>
  %min = mhlo.constant dense<0.0> : tensor<f32>
  %max = mhlo.constant dense<255.0> : tensor<f32>
  %bits = mhlo.constant dense<8> : tensor<i32>
  %narrow = mhlo.constant dense<false> : tensor<i1>
  %0 = mhlo.custom_call @fake_quant_with_min_max_vars(%w, %min, %max, %bits, %narrow)
    : (tensor<3xf32>, tensor<f32>, tensor<f32>, tensor<i32>, tensor<i1>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}
