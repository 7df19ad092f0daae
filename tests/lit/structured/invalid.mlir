// RUN: qfuse-opt %s -split-input-file -verify-diagnostics

func.func @no_else(%flag: i1) {
  // expected-error @+1 {{expects a region of one block that ends in 'scf.yield'}}
  %0 = scf.if %flag -> i1 {
    scf.yield %flag : i1
  }
  return
}

// -----

func.func @carried_type_changes(%flag: i1, %n: index) {
  // expected-error @+1 {{types mismatch}}
  scf.while (%i = %n) : (index) -> () {
    scf.condition(%flag)
  } do {
    scf.yield %flag : i1
  }
  return
}

// -----

func.func @not_a_shared_output(%t: tensor<4xf32>) {
  %0 = scf.forall (%i) in (1) shared_outs(%shared = %t) -> tensor<4xf32> {
    // expected-error @+1 {{may only insert slices into the shared outputs}}
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %t into %t[0] [4] [1] : tensor<4xf32> into tensor<4xf32>
    }
  }
  return
}

// -----

func.func @depths_differ(%a: memref<2x3xf32>, %c: memref<2x2xf32>) {
  // expected-error @+1 {{but it has size}}
  linalg.matmul ins(%a, %c : memref<2x3xf32>, memref<2x2xf32>) outs(%c : memref<2x2xf32>)
  return
}

// -----

func.func @repeated_axis(%a: memref<2x2xf32>) {
  // expected-error @+1 {{expected a permutation of 2 dimensions}}
  linalg.transpose ins(%a : memref<2x2xf32>) outs(%a : memref<2x2xf32>) permutation = [0, 0]
  return
}

// -----

func.func @lower_rank(%a: memref<2x2xf32>, %b: memref<2xf32>) {
  // expected-error @+1 {{expected a permutation of 1 dimensions}}
  linalg.transpose ins(%a : memref<2x2xf32>) outs(%b : memref<2xf32>) permutation = [1, 0]
  return
}

// -----

func.func @zero_stride(%x: memref<1x4x1xf32>, %w: memref<1x1xf32>) {
  // expected-error @+1 {{expects 'strides' to hold 1 positive integers}}
  linalg.depthwise_conv_1d_nwc_wc {strides = dense<0> : tensor<1xi64>}
      ins(%x, %w : memref<1x4x1xf32>, memref<1x1xf32>) outs(%x : memref<1x4x1xf32>)
  return
}

// -----

func.func @too_few_indices(%m: memref<2x2xf32>, %i: index) {
  // expected-error @+1 {{incorrect number of indices}}
  %0 = memref.load %m[%i] : memref<2x2xf32>
  return
}

// -----

func.func @missing_symbol(%i: index) {
  // expected-error @+1 {{operand count and affine map dimension and symbol count must match}}
  %0 = affine.apply affine_map<(d0)[s0] -> (d0 + s0)>(%i)
  return
}
