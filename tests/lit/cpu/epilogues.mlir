// RUN: qfuse-opt %s -tosa-to-linalg -form-kernels -simplify-epilogues | filecheck %s
// RUN: qfuse-opt %s -tosa-to-linalg -form-kernels -simplify-epilogues=float-scale=false | filecheck %s --check-prefix=LITERAL

// CHECK-NOT: tosa.apply_scale
// CHECK: kernel.bits_scale
// LITERAL: tosa.apply_scale
func.func @requantize(%x: tensor<64xi16>) -> tensor<64xi8> {
  %multiplier = "tosa.const"() {values = dense<1518500250> : tensor<1xi32>} : () -> tensor<1xi32>
  %shift = "tosa.const"() {values = dense<38> : tensor<1xi8>} : () -> tensor<1xi8>
  %input_zp = "tosa.const"() {values = dense<0> : tensor<1xi16>} : () -> tensor<1xi16>
  %output_zp = "tosa.const"() {values = dense<-5> : tensor<1xi8>} : () -> tensor<1xi8>
  %y = tosa.rescale %x, %multiplier, %shift, %input_zp, %output_zp {scale32 = true, rounding_mode = DOUBLE_ROUND, per_channel = false, input_unsigned = false, output_unsigned = false} : (tensor<64xi16>, tensor<1xi32>, tensor<1xi8>, tensor<1xi16>, tensor<1xi8>) -> tensor<64xi8>
  return %y : tensor<64xi8>
}
