// RUN: qfuse-opt %s -linalg-generalize-named-ops -linalg-fold-copies | filecheck %s

!m = tensor<2x2xi32>
// CHECK-LABEL: func.func @constant
// CHECK-NEXT: %[[WEIGHTS:[^ ]+]] = arith.constant
// CHECK-NEXT: linalg.generic {{.*}} ins(%arg0, %[[WEIGHTS]] :
func.func @constant(%x: !m) -> !m {
  %weights = arith.constant dense<[[1, 2], [3, 4]]> : !m
  %0 = linalg.transpose ins(%weights : !m) outs(%x : !m) permutation = [1, 0]
  %1 = linalg.matmul ins(%x, %0 : !m, !m) outs(%x : !m) -> !m
  return %1 : !m
}

// CHECK-LABEL: func.func @keeps_rows
// CHECK-NEXT: linalg.generic {{.*}} ins(%arg0, %arg1 :
func.func @keeps_rows(%row: tensor<2xi32>, %x: !m) -> !m {
  %0 = linalg.broadcast ins(%row : tensor<2xi32>) outs(%x : !m) dimensions = [0]
  %1 = linalg.matmul ins(%0, %x : !m, !m) outs(%x : !m) -> !m
  return %1 : !m
}

// CHECK-LABEL: func.func @read_many_times_across_rows
// CHECK-NEXT: %[[COPY:[^ ]+]] = linalg.generic
// CHECK: linalg.generic {{.*}} ins(%arg0, %[[COPY]] :
func.func @read_many_times_across_rows(%x: !m) -> !m {
  %0 = linalg.transpose ins(%x : !m) outs(%x : !m) permutation = [1, 0]
  %1 = linalg.matmul ins(%x, %0 : !m, !m) outs(%x : !m) -> !m
  return %1 : !m
}
