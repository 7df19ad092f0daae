// RUN: qfuse-opt %s -convert-tf-quant-types -quant-convert-tf-quant-ops-to-mhlo -canonicalize -split-input-file -verify-diagnostics | filecheck %s

// CHECK-LABEL: func.func @channels_first_by_default
// CHECK:      %[[W:.*]] = mhlo.bitcast_convert %arg1 {{.*}} -> tensor<2x1x3x!quant.uniform<i8<-127:127>:f32:0, {5.000000e-01,2.500000e-01}>>
// CHECK-NEXT: mhlo.convolution(%arg0, %[[W]]) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0]
// CHECK-SAME{LITERAL}: stride = [2], pad = [[0, 1]]
// CHECK-SAME: feature_group_count = 2
func.func @channels_first_by_default(%x: tensor<?x2x6xf32>, %w: tensor<2x1x3x!tf_type.qint8>) -> tensor<?x2x3xf32> {
  %scales = "tf.Const"() {value = dense<[0.5, 0.25]> : tensor<2xf32>} : () -> tensor<2xf32>
  %zeros = "tf.Const"() {value = dense<0> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tf.UniformQuantizedConvolutionHybrid"(%x, %w, %scales, %zeros) {padding = "SAME", window_strides = [2],
    feature_group_count = 2, rhs_quantization_axis = 0, rhs_quantization_min_val = -127, rhs_quantization_max_val = 127}
    : (tensor<?x2x6xf32>, tensor<2x1x3x!tf_type.qint8>, tensor<2xf32>, tensor<2xi32>) -> tensor<?x2x3xf32>
  return %0 : tensor<?x2x3xf32>
}

// -----

func.func @scales_from_an_input(%x: tensor<3x!tf_type.qint8>, %scale: tensor<f32>, %zero: tensor<i32>) -> tensor<3xf32> {
  // expected-error@+1 {{needs constants for 'scales' and 'zero_points'}}
  %0 = "tf.UniformDequantize"(%x, %scale, %zero) {quantization_min_val = -128, quantization_max_val = 127}
    : (tensor<3x!tf_type.qint8>, tensor<f32>, tensor<i32>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}

// -----

func.func @a_range_beyond_the_storage(%x: tensor<3x!tf_type.qint8>) -> tensor<3xf32> {
  %scale = "tf.Const"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
  %zero = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  // expected-error@+1 {{cannot store the range from 0 to 255 in i8}}
  %0 = "tf.UniformDequantize"(%x, %scale, %zero) {quantization_min_val = 0, quantization_max_val = 255}
    : (tensor<3x!tf_type.qint8>, tensor<f32>, tensor<i32>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}
