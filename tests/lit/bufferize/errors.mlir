// RUN: qfuse-opt %s -test-bufferize -split-input-file -verify-diagnostics

func.func @unconverted(%x: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error@+1 {{failed to bufferize operation 'arith.negf'}}
  %0 = arith.negf %x : tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

func.func @unranked(%x: tensor<*xf32>) -> tensor<*xf32> {
  // expected-error@+1 {{failed to bufferize operation 'mhlo.tanh': its ranks must be known}}
  %0 = mhlo.tanh %x : tensor<*xf32>
  return %0 : tensor<*xf32>
}
