// RUN: qfuse-opt %s -test-bufferize -buffer-placement | filecheck %s

// CHECK-LABEL: func.func @fresh(%arg0: memref<?x3xf32>) -> memref<3x?xf32>
// CHECK: %[[ROWS:[^ ]+]] = memref.dim %arg0
// CHECK-NEXT: %[[OUT:[^ ]+]] = memref.alloc(%[[ROWS]])
// CHECK-NEXT: "lmhlo.transpose"(%arg0, %[[OUT]])
// CHECK-NEXT: return %[[OUT]]
func.func @fresh(%x: tensor<?x3xf32>) -> tensor<3x?xf32> {
  %0 = "mhlo.transpose"(%x) {permutation = dense<[1, 0]> : tensor<2xi64>} : (tensor<?x3xf32>) -> tensor<3x?xf32>
  return %0 : tensor<3x?xf32>
}

func.func @same(%x: tensor<3x?xf32>) -> tensor<3x?xf32> {
  return %x : tensor<3x?xf32>
}

// The caller frees what a callee allocated, once, and not while another call's result may show it.
// CHECK-LABEL: func.func @calls
// CHECK: %[[OWNED:[^ ]+]] = {{.*}}call @fresh
// CHECK-NEXT: call @same(%[[OWNED]])
// CHECK-NEXT: memref.load
// CHECK-NEXT: memref.dealloc %[[OWNED]]
// CHECK-NEXT: return
func.func @calls(%x: tensor<?x3xf32>, %i: index) -> f32 {
  %0 = call @fresh(%x) : (tensor<?x3xf32>) -> tensor<3x?xf32>
  %1 = call @same(%0) : (tensor<3x?xf32>) -> tensor<3x?xf32>
  %2 = tensor.extract %1[%i, %i] : tensor<3x?xf32>
  return %2 : f32
}

// An argument is copied once. After that the loop works in place.
// CHECK-LABEL: func.func @loop
// CHECK: %[[OUT:[^ ]+]] = memref.alloc()
// CHECK-NEXT: "lmhlo.copy"(%arg0, %[[OUT]])
// CHECK-NEXT: scf.for
// CHECK-NEXT: memref.store %arg2, %[[OUT]]
// CHECK-NEXT: }
// CHECK-NEXT: return %[[OUT]]
func.func @loop(%x: tensor<4xf32>, %n: index, %value: f32) -> tensor<4xf32> {
  %0 = scf.for %i = %n to %n step %n iter_args(%carried = %x) -> tensor<4xf32> {
    %next = tensor.insert %value into %carried[%i] : tensor<4xf32>
    scf.yield %next : tensor<4xf32>
  }
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: func.func @written_meanwhile
// CHECK-NEXT: %[[COPY:[^ ]+]] = memref.alloc()
// CHECK-NEXT: "lmhlo.copy"(%arg0, %[[COPY]])
// CHECK-NEXT: memref.store
// CHECK-NEXT: return %[[COPY]]
func.func @written_meanwhile(%buffer: memref<f32>, %value: f32) -> tensor<f32> {
  %0 = bufferization.to_tensor %buffer restrict : memref<f32> to tensor<f32>
  memref.store %value, %buffer[] : memref<f32>
  return %0 : tensor<f32>
}
