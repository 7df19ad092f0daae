// RUN: qfuse-opt %s -verify-diagnostics -tosa-attach-target="profiles=pro_int" -tosa-validate=strict-op-spec-alignment

func.func @types(%f: tensor<2xf32>, %h: tensor<2xi16>, %d: tensor<2xf64>, %i: tensor<2xi32>) {
  %0 = tosa.abs %i : (tensor<2xi32>) -> tensor<2xi32>
  // expected-error@+1 {{illegal: requires [pro_fp] but not enabled in target}}
  %1 = tosa.abs %f : (tensor<2xf32>) -> tensor<2xf32>
  // expected-error@+1 {{illegal: requires [int16] but not enabled in target}}
  %2 = tosa.clamp %h {min_val = 0 : i16, max_val = 6 : i16} : (tensor<2xi16>) -> tensor<2xi16>
  // expected-error@+1 {{did not align with any profile or extension, got (i16,i16), did you mean (i32,i32)?}}
  %3 = tosa.abs %h : (tensor<2xi16>) -> tensor<2xi16>
  // expected-error@+1 {{element type 'f64' is not legal}}
  %4 = tosa.abs %d : (tensor<2xf64>) -> tensor<2xf64>
  return
}

func.func @levels(%deep: tensor<1x1x1x1x1x1x1xi32>, %image: tensor<1x1x1x1xi8>) {
  // expected-error@+1 {{failed level check: operand rank(shape) <= MAX_RANK}}
  %0 = tosa.abs %deep : (tensor<1x1x1x1x1x1x1xi32>) -> tensor<1x1x1x1x1x1x1xi32>
  // expected-error@+1 {{failed level check: stride <= MAX_STRIDE}}
  %1 = tosa.max_pool2d %image {kernel = array<i64: 1, 1>, stride = array<i64: 9000, 1>, pad = array<i64: 0, 0, 0, 0>} : (tensor<1x1x1x1xi8>) -> tensor<1x1x1x1xi8>
  return
}

func.func @rescales(%x: tensor<1xi8>) {
  %m = "tosa.const"() {values = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %c = "tosa.const"() {values = dense<9> : tensor<1xi8>} : () -> tensor<1xi8>
  // expected-error@+1 {{rounding_mode = DOUBLE_ROUND requires extension [doubleround]}}
  %0 = tosa.rescale %x, %m, %c, %c, %c {scale32 = true, rounding_mode = DOUBLE_ROUND, per_channel = false, input_unsigned = false, output_unsigned = false} : (tensor<1xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<1xi8>
  // expected-error@+1 {{but got variable value for operand #4}}
  %1 = tosa.rescale %x, %m, %c, %c, %x {scale32 = true, rounding_mode = SINGLE_ROUND, per_channel = false, input_unsigned = false, output_unsigned = false} : (tensor<1xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<1xi8>
  // expected-error@+1 {{input and output cannot be both unsigned}}
  %2 = tosa.rescale %x, %m, %c, %c, %c {scale32 = true, rounding_mode = SINGLE_ROUND, per_channel = false, input_unsigned = true, output_unsigned = true} : (tensor<1xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<1xi8>
  return
}
