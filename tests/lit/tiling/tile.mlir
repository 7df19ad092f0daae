// RUN: qfuse-opt %s -linalg-tile="tile-sizes=4,3" | filecheck %s --check-prefix=FOR
// RUN: qfuse-opt %s -linalg-tile="tile-sizes=4,3 loop-type=parallel" | filecheck %s --check-prefix=PARALLEL
// RUN: not qfuse-opt %s -linalg-tile="tile-sizes=4 loop-type=while" 2>&1 | filecheck %s --check-prefix=KIND
// RUN: not qfuse-opt %s -linalg-tile="tile-sizes=-4" 2>&1 | filecheck %s --check-prefix=SIZE

// FOR: scf.for
// FOR: scf.for
// FOR: linalg.matvec ins({{.*}} : memref<4x?xf32, {{.*}}, memref<?xf32, {{.*}}) outs({{.*}} : memref<4xf32,
// PARALLEL: scf.parallel
// PARALLEL: scf.for
// PARALLEL: linalg.matvec
// KIND: loop-type must be one of for, parallel, forall
// SIZE: negative size -4
func.func @matvec(%a: memref<8x7xf32>, %x: memref<7xf32>, %y: memref<8xf32>) {
  linalg.matvec ins(%a, %x : memref<8x7xf32>, memref<7xf32>) outs(%y : memref<8xf32>)
  return
}
