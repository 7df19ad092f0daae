// RUN: qfuse-opt %s -split-input-file -form-kernels -cpu-lay-out=target=avx512vnni | filecheck %s --check-prefix=VNNI
// RUN: qfuse-opt %s -split-input-file -form-kernels -cpu-lay-out=target=avx2 | filecheck %s --check-prefix=AVX2
// RUN: qfuse-opt %s -split-input-file -form-kernels -cpu-lay-out=target=avx2 -bufferize-kernels -cpu-plan-tiles=target=avx2 -cpu-share-kernels="target=avx2 threads=2" | filecheck %s --check-prefix=SHARED

// The argument cannot change its form, so a copy is stored in blocks of the type that the dot product takes.
// VNNI-LABEL: @pointwise
// VNNI: (tensor<1x64x64x32xi8>, tensor<1x2x64x64x16xi8>) -> tensor<1x2x64x64x16xi8>
// VNNI: dot = "ui8xi8", {{.*}}generator = "contraction"
// AVX2-LABEL: @pointwise
// AVX2: (tensor<1x64x64x32xi8>, tensor<1x2x64x64x16xi16>) -> tensor<1x2x64x64x16xi16>
// AVX2: dot = "i16xi16", {{.*}}generator = "contraction"
// SHARED-LABEL: @pointwise
// SHARED: scf.forall (%[[PART:.*]]) in (2)
// SHARED-NEXT: "kernel.share"(%[[PART]]) <{count = 2 : i64}>
// SHARED-NEXT: generator = "contraction", pieces = false, rows = 1 : i64, shares_channels = false
func.func @pointwise(%x: tensor<1x64x64x32xi8>, %sums: tensor<1x64x64x48xi32>) -> tensor<1x64x64x48xi32> {
  %weights = arith.constant dense<100> : tensor<48x32xi8>
  %y = linalg.generic {
      indexing_maps = [affine_map<(n, h, w, f, c) -> (n, h, w, c)>, affine_map<(n, h, w, f, c) -> (f, c)>, affine_map<(n, h, w, f, c) -> (n, h, w, f)>],
      iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction"]}
      ins(%x, %weights : tensor<1x64x64x32xi8>, tensor<48x32xi8>) outs(%sums : tensor<1x64x64x48xi32>) {
  ^bb0(%a: i8, %b: i8, %total: i32):
    %u = arith.extsi %a : i8 to i32
    %v = arith.extsi %b : i8 to i32
    %product = arith.muli %u, %v : i32
    %next = arith.addi %total, %product : i32
    linalg.yield %next : i32
  } -> tensor<1x64x64x48xi32>
  return %y : tensor<1x64x64x48xi32>
}

// -----

// Weights this small cannot saturate AVX2's products of bytes, even when all eight steps are added up in 16 bits.
// AVX2-LABEL: @small_weights
// AVX2: (tensor<1x64x64x32xi8>, tensor<1x2x64x64x16xi8>) -> tensor<1x2x64x64x16xi8>
// AVX2: dot = "ui8xi8/burst8", {{.*}}generator = "contraction"
func.func @small_weights(%x: tensor<1x64x64x32xi8>, %sums: tensor<1x64x64x48xi32>) -> tensor<1x64x64x48xi32> {
  %weights = arith.constant dense<3> : tensor<48x32xi8>
  %y = linalg.generic {
      indexing_maps = [affine_map<(n, h, w, f, c) -> (n, h, w, c)>, affine_map<(n, h, w, f, c) -> (f, c)>, affine_map<(n, h, w, f, c) -> (n, h, w, f)>],
      iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction"]}
      ins(%x, %weights : tensor<1x64x64x32xi8>, tensor<48x32xi8>) outs(%sums : tensor<1x64x64x48xi32>) {
  ^bb0(%a: i8, %b: i8, %total: i32):
    %u = arith.extsi %a : i8 to i32
    %v = arith.extsi %b : i8 to i32
    %product = arith.muli %u, %v : i32
    %next = arith.addi %total, %product : i32
    linalg.yield %next : i32
  } -> tensor<1x64x64x48xi32>
  return %y : tensor<1x64x64x48xi32>
}

// -----

// No dot product sums in 64 bits, and so little work is not worth a second thread.
// VNNI-LABEL: @wide_sums
// VNNI: dot = "", {{.*}}generator = "general"
// SHARED-LABEL: @wide_sums
// SHARED-NOT: kernel.share
func.func @wide_sums(%x: tensor<8xi8>, %sums: tensor<4xi64>) -> tensor<4xi64> {
  %weights = arith.constant dense<3> : tensor<4x8xi8>
  %y = linalg.generic {
      indexing_maps = [affine_map<(f, c) -> (c)>, affine_map<(f, c) -> (f, c)>, affine_map<(f, c) -> (f)>],
      iterator_types = ["parallel", "reduction"]} ins(%x, %weights : tensor<8xi8>, tensor<4x8xi8>) outs(%sums : tensor<4xi64>) {
  ^bb0(%a: i8, %b: i8, %total: i64):
    %u = arith.extsi %a : i8 to i64
    %v = arith.extsi %b : i8 to i64
    %product = arith.muli %u, %v : i64
    %next = arith.addi %total, %product : i64
    linalg.yield %next : i64
  } -> tensor<4xi64>
  return %y : tensor<4xi64>
}
