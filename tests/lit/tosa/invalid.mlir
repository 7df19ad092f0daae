// RUN: qfuse-opt %s -split-input-file -verify-diagnostics

// One constant as both zero points is checked as each.
func.func @shared_zero_point(%x: tensor<2xi16>, %m: tensor<1xi32>, %s: tensor<1xi8>) {
  %zp = "tosa.const"() {values = dense<-32768> : tensor<1xi16>} : () -> tensor<1xi16>
  // expected-error@+1 {{expect output_zp of 0, got -32768}}
  %0 = tosa.rescale %x, %m, %s, %zp, %zp {scale32 = true, rounding_mode = SINGLE_ROUND, per_channel = false, input_unsigned = true, output_unsigned = false} : (tensor<2xi16>, tensor<1xi32>, tensor<1xi8>, tensor<1xi16>, tensor<1xi16>) -> tensor<2xi16>
  return
}

// -----

func.func @zero_point_type(%x: tensor<2xi16>, %m: tensor<1xi32>, %c: tensor<1xi8>) {
  // expected-error@+1 {{expected input and input_zp to both be integer or float of the same bitwidth, but got 'i16' vs. 'i8'}}
  %0 = tosa.rescale %x, %m, %c, %c, %c {scale32 = true, rounding_mode = SINGLE_ROUND, per_channel = false, input_unsigned = false, output_unsigned = false} : (tensor<2xi16>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<2xi8>
  return
}

// -----

func.func @channels(%x: tensor<2xi8>, %m: tensor<1xi32>, %c: tensor<1xi8>) {
  // expected-error@+1 {{expect shape of { 2 } for multiplier input, got { 1 }}}
  %0 = tosa.rescale %x, %m, %c, %c, %c {scale32 = true, rounding_mode = SINGLE_ROUND, per_channel = true, input_unsigned = false, output_unsigned = false} : (tensor<2xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<2xi8>
  return
}

// -----

func.func @broadcast(%a: tensor<2x3xi32>, %b: tensor<2x2xi32>) {
  // expected-error@+1 {{operands disagree on the size of dimension 1: 2 and 3}}
  %0 = tosa.add %a, %b : (tensor<2x3xi32>, tensor<2x2xi32>) -> tensor<2x3xi32>
  return
}

// -----

func.func @result(%a: tensor<2x3xi32>) {
  // expected-error@+1 {{gives a result of shape [2, 1], but its type is 'tensor<2xi32>'}}
  %0 = tosa.reduce_sum %a {axis = 1 : i32} : (tensor<2x3xi32>) -> tensor<2xi32>
  return
}

// -----

func.func @window(%x: tensor<1x4x4x1xi8>) {
  // expected-error@+1 {{needs its last window to end at the edge of the padded input in dimension 1}}
  %0 = tosa.max_pool2d %x {kernel = array<i64: 3, 2>, stride = array<i64: 2, 2>, pad = array<i64: 0, 0, 0, 0>} : (tensor<1x4x4x1xi8>) -> tensor<1x1x2x1xi8>
  return
}

// -----

func.func @box(%x: tensor<4xi8>) {
  %three = tosa.const_shape {values = dense<3> : tensor<1xindex>} : () -> !tosa.shape<1>
  // expected-error@+1 {{runs out of bounds in dimension 0, of size 4}}
  %0 = tosa.slice %x, %three, %three : (tensor<4xi8>, !tosa.shape<1>, !tosa.shape<1>) -> tensor<3xi8>
  return
}
