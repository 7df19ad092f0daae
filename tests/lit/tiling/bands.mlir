// RUN: qfuse-opt %s -tile-bands | filecheck %s

// Two rows of the result need four of the padded tensor, and so at most four of its source.
// CHECK: #[[$ROWS:map[0-9]*]] = affine_map<(d0, d1) -> (4, -d0 + d1)>
// CHECK-LABEL: func.func @through_a_pad
// CHECK-NOT: linalg
// CHECK: scf.forall ({{.*}}) = (0) to (8) step (2)
// CHECK: %[[SIZE:[^ ]+]] = affine.min #[[$ROWS]]
// CHECK: %[[TILE:[^ ]+]] = tensor.empty(%[[SIZE]]) : tensor<?xf32>
// CHECK: %[[SQUARES:[^ ]+]] = linalg.mul ins({{.*}}) outs(%[[TILE]] :
// CHECK: tensor.pad %[[SQUARES]] low[%{{.*}}] high[%{{.*}}]
// CHECK: tensor<?xf32> to tensor<4xf32>
// CHECK: linalg.conv_1d ins(%{{.*}}, %arg1 : tensor<4xf32>, tensor<3xf32>)
// CHECK: tensor.parallel_insert_slice
func.func @through_a_pad(%x: tensor<8xf32>, %taps: tensor<3xf32>, %init: tensor<8xf32>) -> tensor<8xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<8xf32>
  %squares = linalg.mul {qfuse.in_band} ins(%x, %x : tensor<8xf32>, tensor<8xf32>) outs(%empty : tensor<8xf32>) -> tensor<8xf32>
  %padded = tensor.pad %squares low[1] high[1] {
  ^bb0(%i: index):
    tensor.yield %zero : f32
  } : tensor<8xf32> to tensor<10xf32>
  %sums = linalg.conv_1d {qfuse.band = array<i64: 0, 2>, qfuse.parallel}
      ins(%padded, %taps : tensor<10xf32>, tensor<3xf32>) outs(%init : tensor<8xf32>) -> tensor<8xf32>
  return %sums : tensor<8xf32>
}

// CHECK-LABEL: func.func @unmarked_producer
// CHECK: linalg.mul
// CHECK: scf.for
// CHECK-NOT: linalg.mul
// CHECK: linalg.add
func.func @unmarked_producer(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = linalg.mul ins(%x, %x : tensor<8xf32>, tensor<8xf32>) outs(%x : tensor<8xf32>) -> tensor<8xf32>
  %1 = linalg.add {qfuse.band = array<i64: 0, 3>} ins(%0, %x : tensor<8xf32>, tensor<8xf32>) outs(%x : tensor<8xf32>) -> tensor<8xf32>
  return %1 : tensor<8xf32>
}
