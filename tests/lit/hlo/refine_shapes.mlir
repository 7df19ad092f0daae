// RUN: qfuse-opt %s -hlo-refine-shapes -split-input-file -verify-diagnostics | filecheck %s

// CHECK-LABEL: @sizes(%arg0: tensor<5xf32>, %arg1: tensor<f32>) -> tensor<5xf32>
// CHECK-NEXT: "mhlo.broadcast_in_dim"(%arg1) {{.*}} -> tensor<5xf32>
// CHECK-NEXT: mhlo.add %arg0, %0 : tensor<5xf32>
// CHECK-NEXT: return
func.func @sizes(%x: tensor<5xf32>, %y: tensor<f32>) -> tensor<?xf32> {
  %open = tensor.cast %x : tensor<5xf32> to tensor<?xf32>
  %size = "mhlo.get_dimension_size"(%open) {dimension = 0} : (tensor<?xf32>) -> tensor<i32>
  %shape = mhlo.reshape %size : (tensor<i32>) -> tensor<1xi32>
  %spread = "mhlo.dynamic_broadcast_in_dim"(%y, %shape) {broadcast_dimensions = dense<> : tensor<0xi64>}
    : (tensor<f32>, tensor<1xi32>) -> tensor<?xf32>
  %sum = mhlo.add %open, %spread : tensor<?xf32>
  return %sum : tensor<?xf32>
}

// -----

func.func @depends_on_data(%x: tensor<6xf32>, %shape: tensor<2xi32>) -> tensor<?x?xf32> {
  // expected-error @+1 {{expects sizes that follow from the shapes of the model's inputs alone}}
  %0 = mhlo.dynamic_reshape %x, %shape : (tensor<6xf32>, tensor<2xi32>) -> tensor<?x?xf32>
  return %0 : tensor<?x?xf32>
}
