// RUN: qfuse-opt %s -test-linalg-tile-and-fuse="tile-sizes=2,4" | filecheck %s

// A transposition swaps the tile's sides.
// CHECK-LABEL: func.func @transposed
// CHECK-NOT: linalg
// CHECK: scf.parallel
// CHECK: linalg.mul {{.*}} outs({{.*}} : memref<4x2xi32,
// CHECK: linalg.transpose {{.*}} outs({{.*}} : memref<2x4xi32,
// CHECK-NOT: linalg
// CHECK: return
func.func @transposed(%x: memref<8x6xi32>, %squares: memref<8x6xi32>, %y: memref<6x8xi32>) {
  linalg.mul ins(%x, %x : memref<8x6xi32>, memref<8x6xi32>) outs(%squares : memref<8x6xi32>)
  linalg.transpose ins(%squares : memref<8x6xi32>) outs(%y : memref<6x8xi32>) permutation = [1, 0]
  return
}

// Windows overlap, so the producer would accumulate twice.
// CHECK-LABEL: func.func @overlapping_windows
// CHECK-NOT: scf.
// CHECK: return
func.func @overlapping_windows(%x: memref<10xi32>, %taps: memref<3xi32>, %t: memref<8xi32>, %y: memref<6xi32>) {
  linalg.conv_1d ins(%x, %taps : memref<10xi32>, memref<3xi32>) outs(%t : memref<8xi32>)
  linalg.conv_1d ins(%t, %taps : memref<8xi32>, memref<3xi32>) outs(%y : memref<6xi32>)
  return
}
