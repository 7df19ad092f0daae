// RUN: qfuse-opt %s -split-input-file -form-kernels -cpu-plan-bands="target=avx2 optimize=memory" | filecheck %s

// CHECK-LABEL: @wide_between
// CHECK: qfuse.in_band
// CHECK: qfuse.band = array<i64: 1,
func.func @wide_between(%x: tensor<1x64x64x16xi8>) -> tensor<1x64x64x16xi8> {
  %wide = tensor.empty() : tensor<1x64x64x16xi64>
  %between = linalg.generic {
      indexing_maps = [affine_map<(n, h, w, c) -> (n, h, w, c)>, affine_map<(n, h, w, c) -> (n, h, w, c)>],
      iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%x : tensor<1x64x64x16xi8>) outs(%wide : tensor<1x64x64x16xi64>) {
  ^bb0(%a: i8, %old: i64):
    %b = arith.extsi %a : i8 to i64
    linalg.yield %b : i64
  } -> tensor<1x64x64x16xi64>
  %narrow = tensor.empty() : tensor<1x64x64x16xi8>
  %y = linalg.generic {
      indexing_maps = [affine_map<(n, h, w, c) -> (n, h, w, c)>, affine_map<(n, h, w, c) -> (n, h, w, c)>],
      iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%between : tensor<1x64x64x16xi64>) outs(%narrow : tensor<1x64x64x16xi8>) {
  ^bb0(%a: i64, %old: i8):
    %b = arith.trunci %a : i64 to i8
    linalg.yield %b : i8
  } -> tensor<1x64x64x16xi8>
  return %y : tensor<1x64x64x16xi8>
}

// -----

// A tensor that is returned must exist whole.
// CHECK-LABEL: @returned_between
// CHECK-NOT: band
func.func @returned_between(%x: tensor<1x64x64x16xi8>) -> (tensor<1x64x64x16xi8>, tensor<1x64x64x16xi8>) {
  %empty = tensor.empty() : tensor<1x64x64x16xi8>
  %between = linalg.generic {
      indexing_maps = [affine_map<(n, h, w, c) -> (n, h, w, c)>, affine_map<(n, h, w, c) -> (n, h, w, c)>],
      iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%x : tensor<1x64x64x16xi8>) outs(%empty : tensor<1x64x64x16xi8>) {
  ^bb0(%a: i8, %old: i8):
    linalg.yield %a : i8
  } -> tensor<1x64x64x16xi8>
  %y = linalg.generic {
      indexing_maps = [affine_map<(n, h, w, c) -> (n, h, w, c)>, affine_map<(n, h, w, c) -> (n, h, w, c)>],
      iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%between : tensor<1x64x64x16xi8>) outs(%empty : tensor<1x64x64x16xi8>) {
  ^bb0(%a: i8, %old: i8):
    linalg.yield %a : i8
  } -> tensor<1x64x64x16xi8>
  return %between, %y : tensor<1x64x64x16xi8>, tensor<1x64x64x16xi8>
}
