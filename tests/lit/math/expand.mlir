// RUN: qfuse-opt %s -split-input-file -verify-diagnostics -math-expand | filecheck %s

// CHECK-LABEL: @functions
// CHECK-NOT: math.{{exp|tanh|log}}
// CHECK: arith.bitcast {{.*}} : vector<8xi32> to vector<8xf32>
// CHECK-NOT: math.{{exp|tanh|log}}
// CHECK: math.sqrt
// CHECK-NEXT: return
func.func @functions(%x: vector<8xf32>) -> vector<8xf32> {
  %0 = math.exp %x : vector<8xf32>
  %1 = math.tanh %0 fastmath<fast> : vector<8xf32>
  %2 = math.log %1 : vector<8xf32>
  %3 = math.sqrt %2 : vector<8xf32>
  return %3 : vector<8xf32>
}

// -----

// CHECK-LABEL: @division
// CHECK: arith.divsi %arg0, %arg1
// CHECK: arith.remsi %arg0, %arg1
// CHECK-NOT: floordivsi
func.func @division(%a: index, %b: index) -> index {
  %0 = arith.floordivsi %a, %b : index
  return %0 : index
}

// -----

func.func @too_wide(%x: f64) -> f64 {
  // expected-error@+1 {{'math.sin' op cannot be expanded for 'f64'}}
  %0 = math.sin %x : f64
  return %0 : f64
}
