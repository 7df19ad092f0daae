// RUN: qfuse-opt %s -convert-tf-quant-types -split-input-file -verify-diagnostics | filecheck %s

// CHECK-LABEL: func.func private @pass_on(%arg0: tensor<3xi8>) -> tensor<3xi8>
func.func private @pass_on(%x: tensor<3x!tf_type.qint8>) -> tensor<3x!tf_type.qint8> {
  return %x : tensor<3x!tf_type.qint8>
}

// CHECK-LABEL: func.func @only_uniform_ops_keep_qints
// CHECK:      %[[Q:.*]] = "tf.UniformQuantize"{{.*}} -> tensor<3x!tf_type.qint8>
// CHECK-NEXT: %[[I:.*]] = "tf.Cast"(%[[Q]]){{.*}} -> tensor<3xi8>
// CHECK-NEXT: %[[C:.*]] = call @pass_on(%[[I]]) : (tensor<3xi8>) -> tensor<3xi8>
// CHECK-NEXT: %[[B:.*]] = "tf.Cast"(%[[C]]){{.*}} -> tensor<3x!tf_type.qint8>
// CHECK-NEXT: "tf.UniformDequantize"(%[[B]],
func.func @only_uniform_ops_keep_qints(%x: tensor<3xf32>, %scale: tensor<f32>, %zero: tensor<i32>) -> tensor<3xf32> {
  %0 = "tf.UniformQuantize"(%x, %scale, %zero) {quantization_min_val = -128, quantization_max_val = 127}
    : (tensor<3xf32>, tensor<f32>, tensor<i32>) -> tensor<3x!tf_type.qint8>
  %1 = call @pass_on(%0) : (tensor<3x!tf_type.qint8>) -> tensor<3x!tf_type.qint8>
  %2 = "tf.UniformDequantize"(%1, %scale, %zero) {quantization_min_val = -128, quantization_max_val = 127}
    : (tensor<3x!tf_type.qint8>, tensor<f32>, tensor<i32>) -> tensor<3xf32>
  return %2 : tensor<3xf32>
}

// -----

// The text is: tftensor$dtype: DT_QINT8 int_val: -5
// CHECK-LABEL: func.func @a_scalar_is_a_splat
// CHECK: "tf.Const"() <{value = dense<-5> : tensor<2x3xi8>}>
func.func @a_scalar_is_a_splat() -> tensor<2x3x!tf_type.qint8> {
  %0 = "tf.Const"() {value = #tf_type<tensor_proto : "0x746674656E736F722464747970653A2044545F51494E543820696E745F76616C3A202D35"> : tensor<2x3x!tf_type.qint8>}
    : () -> tensor<2x3x!tf_type.qint8>
  return %0 : tensor<2x3x!tf_type.qint8>
}

// -----

func.func @another_element_type() -> tensor<2x!tf_type.qint32> {
  // expected-error@+2 {{its value is not a tensor of type}}
  // expected-error@+1 {{failed to legalize operation 'tf.Const'}}
  %0 = "tf.Const"() {value = #tf_type<tensor_proto : "0x746674656E736F722464747970653A2044545F51494E543820696E745F76616C3A202D35"> : tensor<2x!tf_type.qint32>}
    : () -> tensor<2x!tf_type.qint32>
  return %0 : tensor<2x!tf_type.qint32>
}
