// RUN: qfuse-opt %s -stablehlo-legalize-to-hlo -split-input-file -verify-diagnostics | filecheck %s

// CHECK-LABEL: @attributes
// CHECK-NEXT: "mhlo.transpose"(%arg0) <{permutation = dense<[1, 0]> : tensor<2xi64>}>
// CHECK-NEXT: "mhlo.dot_general"
// CHECK-SAME: #mhlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>
// CHECK-SAME: [#mhlo<precision HIGH>, #mhlo<precision DEFAULT>]
// CHECK-NEXT: mhlo.compare LT, %1, %1, FLOAT
func.func @attributes(%x: tensor<2x3xf32>) -> tensor<2x2xi1> {
  %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = stablehlo.dot_general %x, %0, contracting_dims = [1] x [0], precision = [HIGH, DEFAULT]
    : (tensor<2x3xf32>, tensor<3x2xf32>) -> tensor<2x2xf32>
  %2 = stablehlo.compare LT, %1, %1, FLOAT : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xi1>
  return %2 : tensor<2x2xi1>
}

// -----

// CHECK-LABEL: @composite
// CHECK-NEXT: call @meaning(%arg0)
func.func @composite(%x: tensor<f32>) -> tensor<f32> {
  %0 = stablehlo.composite "example.op" %x {decomposition = @meaning} : (tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}
func.func private @meaning(tensor<f32>) -> tensor<f32>

// -----

func.func @refused(%x: tensor<2xbf16>, %z: tensor<2xcomplex<f32>>) {
  // expected-error @+1 {{unsupported: the type bf16, complex numbers}}
  %0 = stablehlo.abs %x : tensor<2xbf16>
  %1 = stablehlo.negate %z : tensor<2xcomplex<f32>>
  return
}
