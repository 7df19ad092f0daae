// RUN: qfuse-opt %s | qfuse-opt | filecheck %s
// RUN: qfuse-opt %s -mlir-print-op-generic | qfuse-opt | filecheck %s

// CHECK-LABEL: func.func @control
func.func @control(%flag: i1, %n: index, %t: tensor<4xf32>, %part: tensor<2xf32>, %m: memref<4xf32>) {
  // CHECK: scf.if %arg0 {
  // CHECK-NEXT: memref.dealloc %arg4 : memref<4xf32>
  // CHECK-NEXT: }
  scf.if %flag {
    memref.dealloc %m : memref<4xf32>
  }
  // CHECK: scf.while (%arg5 = %arg1) : (index) -> i1 {
  // CHECK-NEXT: scf.condition(%arg0) %arg0 : i1
  // CHECK-NEXT: } do {
  %0 = scf.while (%i = %n) : (index) -> i1 {
    scf.condition(%flag) %flag : i1
  } do {
  ^bb0(%again: i1):
    scf.yield %n : index
  }
  // CHECK: scf.parallel (%arg5) = (%arg1) to (%arg1) step (%arg1) {
  // CHECK-NEXT: cf.assert %arg0, "no"
  // CHECK-NEXT: scf.reduce
  scf.parallel (%i) = (%n) to (%n) step (%n) {
    cf.assert %flag, "no"
  }
  // CHECK: scf.forall (%arg5, %arg6) in (2, %arg1) shared_outs(%arg7 = %arg2) -> (tensor<4xf32>) {
  // CHECK-NEXT: scf.forall.in_parallel {
  // CHECK-NEXT: tensor.parallel_insert_slice %arg3 into %arg7[%arg5] [2] [1] : tensor<2xf32> into tensor<4xf32>
  %1 = scf.forall (%i, %j) in (2, %n) shared_outs(%shared = %t) -> tensor<4xf32> {
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %part into %shared[%i] [2] [1] : tensor<2xf32> into tensor<4xf32>
    }
  }
  return
}

// CHECK-LABEL: func.func @named
func.func @named(%m: tensor<2x3xf32>, %v: tensor<2xf32>) {
  // CHECK: linalg.reduce ins(%arg0 : tensor<2x3xf32>) outs(%arg1 : tensor<2xf32>) dimensions = [1] (%arg2: f32, %arg3: f32) {
  // CHECK-NEXT: arith.addf %arg3, %arg2
  %0 = linalg.reduce { arith.addf } ins(%m : tensor<2x3xf32>) outs(%v : tensor<2xf32>) dimensions = [1]
  // CHECK: linalg.broadcast ins(%arg1 : tensor<2xf32>) outs(%arg0 : tensor<2x3xf32>) dimensions = [1]
  %1 = linalg.broadcast ins(%v : tensor<2xf32>) outs(%m : tensor<2x3xf32>) dimensions = [1]
  // CHECK: linalg.copy {note} ins(%arg1 : tensor<2xf32>) outs(%arg1 : tensor<2xf32>) -> tensor<2xf32>
  %2 = linalg.copy {note} ins(%v : tensor<2xf32>) outs(%v : tensor<2xf32>) -> tensor<2xf32>
  return
}
