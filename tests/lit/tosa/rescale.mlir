// RUN: qfuse-opt %s -split-input-file | filecheck %s -check-prefix=READ
// RUN: qfuse-opt %s -split-input-file -tosa-to-linalg | filecheck %s

// READ: tosa.rescale {{.*}} {input_unsigned = true, output_unsigned = false, per_channel = false, rounding_mode = DOUBLE_ROUND, scale32 = true}
// CHECK-LABEL: @older_spelling
// CHECK: %[[MULTIPLIER:.+]] = arith.constant 1500000000 : i32
// CHECK: %[[SHIFT:.+]] = arith.constant 33 : i8
// CHECK: ^bb0(%[[X:.+]]: i16, %{{.+}}: i8):
// CHECK: %[[ZERO_POINT:.+]] = arith.constant 32768 : i32
// CHECK: %[[WIDE:.+]] = arith.extui %[[X]]
// CHECK: %[[CENTRED:.+]] = arith.subi %[[WIDE]], %[[ZERO_POINT]]
// CHECK: tosa.apply_scale %[[CENTRED]], %[[MULTIPLIER]], %[[SHIFT]] {rounding_mode = DOUBLE_ROUND}
func.func @older_spelling(%x: tensor<?xi16>) -> tensor<?xi8> {
  %m = "tosa.const"() {values = dense<1500000000> : tensor<1xi32>} : () -> tensor<1xi32>
  %s = "tosa.const"() {values = dense<33> : tensor<1xi8>} : () -> tensor<1xi8>
  %in = "tosa.const"() {values = dense<-32768> : tensor<1xi16>} : () -> tensor<1xi16>
  %out = "tosa.const"() {values = dense<4> : tensor<1xi8>} : () -> tensor<1xi8>
  %0 = tosa.rescale %x, %m, %s, %in, %out {scale32 = true, double_round = true, per_channel = false, input_unsigned = true, output_unsigned = false} : (tensor<?xi16>, tensor<1xi32>, tensor<1xi8>, tensor<1xi16>, tensor<1xi8>) -> tensor<?xi8>
  return %0 : tensor<?xi8>
}

// -----

// READ: rounding_mode = SINGLE_ROUND
// CHECK-LABEL: @channels_at_run_time
// CHECK: linalg.generic {{.*}} ins(%arg0, %arg1, %arg2, %{{.+}}, %{{.+}} : tensor<5x3xi48>, tensor<3xi16>, tensor<3xi8>, tensor<i48>, tensor<i16>)
// CHECK: tosa.apply_scale {{.*}} {rounding_mode = SINGLE_ROUND} : (i48, i32, i8) -> i32
func.func @channels_at_run_time(%x: tensor<5x3xi48>, %m: tensor<3xi16>, %s: tensor<3xi8>, %in: tensor<1xi48>, %out: tensor<1xi16>) -> tensor<5x3xi16> {
  %0 = tosa.rescale %x, %m, %s, %in, %out {scale32 = false, double_round = false, per_channel = true, input_unsigned = false, output_unsigned = false} : (tensor<5x3xi48>, tensor<3xi16>, tensor<3xi8>, tensor<1xi48>, tensor<1xi16>) -> tensor<5x3xi16>
  return %0 : tensor<5x3xi16>
}
