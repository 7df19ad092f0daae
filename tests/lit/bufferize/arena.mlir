// RUN: qfuse-opt %s -linalg-generalize-named-ops -form-kernels -bufferize-kernels | filecheck %s
// RUN: qfuse-opt %s -linalg-generalize-named-ops -form-kernels -bufferize-kernels -assign-arena \
// RUN:   | filecheck %s --check-prefix=ARENA

!v = tensor<16xf32>
// The last kernel writes the output itself. The first and the third share bytes; neighbours cannot.
// CHECK-LABEL: func.func @chain(%arg0: memref<16xf32>, %arg1: memref<16xf32>) {
// CHECK-COUNT-3: memref.alloc
// CHECK-NOT: memref.alloc
// CHECK: kernel.fused{{.*}}, %arg1)
// ARENA-LABEL: func.func @chain({{.*}}, %arg2: memref<128xi8>)
// ARENA-NOT: memref.alloc
func.func @chain(%x: !v) -> !v {
  %empty = tensor.empty() : !v
  %0 = linalg.mul ins(%x, %x : !v, !v) outs(%empty : !v) -> !v
  %1 = linalg.mul ins(%0, %0 : !v, !v) outs(%empty : !v) -> !v
  %2 = linalg.mul ins(%1, %1 : !v, !v) outs(%empty : !v) -> !v
  %3 = linalg.mul ins(%2, %2 : !v, !v) outs(%empty : !v) -> !v
  return %3 : !v
}
