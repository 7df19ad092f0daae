// RUN: qfuse-opt %s -xla-hlo-cpu-fusion | filecheck %s

// CHECK-LABEL: func.func @a_broadcast_bias_on_the_left
// CHECK:      "quant.region"(%arg0, %arg1, %arg2)
// CHECK:        mhlo.dot
// CHECK-NEXT:   mhlo.broadcast_in_dim
// CHECK-NEXT:   mhlo.add
// CHECK:      logical_kernel = "generic.biased_dot_relu6"
// CHECK-NEXT: return
func.func @a_broadcast_bias_on_the_left(%x: tensor<2x3xf32>, %w: tensor<3x4xf32>, %b: tensor<4xf32>) -> tensor<2x4xf32> {
  %zero = mhlo.constant dense<0.0> : tensor<2x4xf32>
  %six = mhlo.constant dense<6.0> : tensor<2x4xf32>
  %0 = "mhlo.broadcast_in_dim"(%b) {broadcast_dimensions = dense<1> : tensor<1xi64>} : (tensor<4xf32>) -> tensor<2x4xf32>
  %1 = "mhlo.dot"(%x, %w) : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
  %2 = mhlo.add %0, %1 : tensor<2x4xf32>
  %3 = mhlo.maximum %zero, %2 : tensor<2x4xf32>
  %4 = mhlo.minimum %3, %six : tensor<2x4xf32>
  return %4 : tensor<2x4xf32>
}

// CHECK-LABEL: func.func @a_product_that_is_needed_twice_is_its_own_kernel
// CHECK: logical_kernel = "generic.dot"
// CHECK: logical_kernel = "generic.add"
func.func @a_product_that_is_needed_twice_is_its_own_kernel(%x: tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>) {
  %0 = "mhlo.dot"(%x, %x) : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %1 = mhlo.add %0, %x : tensor<2x2xf32>
  return %0, %1 : tensor<2x2xf32>, tensor<2x2xf32>
}

// CHECK-LABEL: func.func @a_maximum_with_one_is_no_relu
// CHECK:      logical_kernel = "generic.add",
// CHECK-NEXT: mhlo.maximum
func.func @a_maximum_with_one_is_no_relu(%x: tensor<2xf32>) -> tensor<2xf32> {
  %one = mhlo.constant dense<1.0> : tensor<2xf32>
  %0 = mhlo.add %x, %x : tensor<2xf32>
  %1 = mhlo.maximum %0, %one : tensor<2xf32>
  return %1 : tensor<2xf32>
}

// CHECK-LABEL: func.func @integers_are_left_alone
// CHECK-NEXT: mhlo.add
func.func @integers_are_left_alone(%x: tensor<2xi32>) -> tensor<2xi32> {
  %0 = mhlo.add %x, %x : tensor<2xi32>
  return %0 : tensor<2xi32>
}

// CHECK-LABEL: func.func @a_result_that_is_also_used_unrounded_has_no_spec
// CHECK: input_specs = [!quant.uniform<i8<-7:7>:f32, 5.000000e-01:-5>, f32]
// CHECK-SAME: output_specs = [f32]
func.func @a_result_that_is_also_used_unrounded_has_no_spec(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %0 = quant.fake_quant %x {min = dense<-1.0> : tensor<f32>, max = dense<6.0> : tensor<f32>, num_bits = 4, narrow_range = true}
    : tensor<2xf32>
  %1 = mhlo.add %0, %x : tensor<2xf32>
  %2 = quant.fake_quant %1 {min = dense<0.0> : tensor<f32>, max = dense<6.0> : tensor<f32>, num_bits = 8, narrow_range = false}
    : tensor<2xf32>
  return %1, %2 : tensor<2xf32>, tensor<2xf32>
}
