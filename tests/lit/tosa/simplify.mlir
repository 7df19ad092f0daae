// RUN: qfuse-opt %s -tosa-simplify -tosa-merge-reductions | filecheck %s

// CHECK-LABEL: @reshapes_sink_and_cancel
// CHECK-NEXT: %0 = tosa.abs %arg0
// CHECK-NEXT: %1 = tosa.clamp %0 {max_val = 9 : i8, min_val = -128 : i8} : (tensor<2x3xi8>)
// CHECK-NEXT: return %1
func.func @reshapes_sink_and_cancel(%x: tensor<2x3xi8>) -> tensor<2x3xi8> {
  %flat = tosa.const_shape {values = dense<6> : tensor<1xindex>} : () -> !tosa.shape<1>
  %back = tosa.const_shape {values = dense<[2, 3]> : tensor<2xindex>} : () -> !tosa.shape<2>
  %0 = tosa.abs %x : (tensor<2x3xi8>) -> tensor<2x3xi8>
  %1 = tosa.reshape %0, %flat : (tensor<2x3xi8>, !tosa.shape<1>) -> tensor<6xi8>
  %2 = tosa.clamp %1 {min_val = -128 : i8, max_val = 127 : i8} : (tensor<6xi8>) -> tensor<6xi8>
  %3 = tosa.clamp %2 {min_val = -128 : i8, max_val = 9 : i8} : (tensor<6xi8>) -> tensor<6xi8>
  %4 = tosa.identity %3 : (tensor<6xi8>) -> tensor<6xi8>
  %5 = tosa.reshape %4, %back : (tensor<6xi8>, !tosa.shape<2>) -> tensor<2x3xi8>
  return %5 : tensor<2x3xi8>
}

// CHECK-LABEL: @a_reshaped_argument_stays
// CHECK: tosa.reshape %arg0
// CHECK-NEXT: tosa.abs
func.func @a_reshaped_argument_stays(%x: tensor<2x3xi8>) -> tensor<6xi8> {
  %flat = tosa.const_shape {values = dense<6> : tensor<1xindex>} : () -> !tosa.shape<1>
  %0 = tosa.reshape %x, %flat : (tensor<2x3xi8>, !tosa.shape<1>) -> tensor<6xi8>
  %1 = tosa.abs %0 : (tensor<6xi8>) -> tensor<6xi8>
  return %1 : tensor<6xi8>
}

// CHECK-LABEL: @mean
// CHECK-NOT: tosa.re
// CHECK: iterator_types = ["reduction", "reduction", "parallel"]} ins(%arg0 : tensor<7x7x4xi8>)
// CHECK: arith.constant -5 : i32
// CHECK-NOT: tosa.re
func.func @mean(%x: tensor<7x7x4xi8>) -> tensor<1x1x4xi32> {
  %m = "tosa.const"() {values = dense<1073741824> : tensor<1xi32>} : () -> tensor<1xi32>
  %s = "tosa.const"() {values = dense<30> : tensor<1xi8>} : () -> tensor<1xi8>
  %in = "tosa.const"() {values = dense<-5> : tensor<1xi8>} : () -> tensor<1xi8>
  %out = "tosa.const"() {values = dense<0> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = tosa.rescale %x, %m, %s, %in, %out {scale32 = true, rounding_mode = DOUBLE_ROUND, per_channel = false, input_unsigned = false, output_unsigned = false} : (tensor<7x7x4xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>, tensor<1xi32>) -> tensor<7x7x4xi32>
  %1 = tosa.reduce_sum %0 {axis = 0 : i32} : (tensor<7x7x4xi32>) -> tensor<1x7x4xi32>
  %2 = tosa.reduce_sum %1 {axis = 1 : i32} : (tensor<1x7x4xi32>) -> tensor<1x1x4xi32>
  return %2 : tensor<1x1x4xi32>
}

// CHECK-LABEL: @a_sum_that_is_read_twice_stays
// CHECK-NEXT: tosa.reduce_sum
// CHECK-NEXT: tosa.reduce_sum
func.func @a_sum_that_is_read_twice_stays(%x: tensor<7x7xi32>) -> (tensor<1x7xi32>, tensor<1x1xi32>) {
  %0 = tosa.reduce_sum %x {axis = 0 : i32} : (tensor<7x7xi32>) -> tensor<1x7xi32>
  %1 = tosa.reduce_sum %0 {axis = 1 : i32} : (tensor<1x7xi32>) -> tensor<1x1xi32>
  return %0, %1 : tensor<1x7xi32>, tensor<1x1xi32>
}
