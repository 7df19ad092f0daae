// RUN: qfuse-opt %s -test-linalg-fusion-transform-patterns | filecheck %s --check-prefix=PARALLEL
// RUN: qfuse-opt %s -test-linalg-tensor-fusion-transform-patterns | filecheck %s --check-prefix=FOR
// RUN: qfuse-opt %s -test-linalg-tiled-loop-fusion-transform-patterns | filecheck %s --check-prefix=FORALL

!t = tensor<128x128xf32>
!m = memref<128x128xf32>

// Only the columns can be fused without repeating the producer; rows and the reduction are cut inside.
// FOR-LABEL: func.func @right_operand
// FOR: scf.for {{.*}} step %c64
// FOR: linalg.add {{.*}}"after_rhs_fusion_producer"{{.*}} -> tensor<128x64xf32>
// FOR: scf.for {{.*}} step %c32
// FOR: scf.for {{.*}} step %c16
// FOR: linalg.matmul {{.*}}"after_rhs_fusion"{{.*}} -> tensor<32x64xf32>
// FORALL-LABEL: func.func @right_operand
// FORALL: scf.forall {{.*}} step (64)
// FORALL: linalg.add
// FORALL: scf.forall {{.*}} step (32)
// FORALL: scf.for {{.*}} step %c16
func.func @right_operand(%a: !t, %b: !t, %c: !t) -> !t {
  %0 = linalg.add ins(%b, %b : !t, !t) outs(%b : !t) -> !t
  %1 = linalg.matmul {__internal_linalg_transform__ = "rhs_fusion"} ins(%a, %0 : !t, !t) outs(%c : !t) -> !t
  return %1 : !t
}

// PARALLEL-LABEL: func.func @two_operands
// PARALLEL: scf.parallel {{.*}} step (%c32)
// PARALLEL: linalg.copy {{.*}}"after_two_operand_fusion_producer"
// PARALLEL: linalg.fill {{.*}}"after_two_operand_fusion_producer"
// PARALLEL: scf.parallel {{.*}} step (%c64)
// PARALLEL: linalg.matmul {{.*}}"after_two_operand_fusion"
func.func @two_operands(%source: !m, %a: !m, %b: !m, %c: !m, %zero: f32) {
  linalg.copy ins(%source : !m) outs(%a : !m)
  linalg.fill ins(%zero : f32) outs(%c : !m)
  linalg.matmul {__internal_linalg_transform__ = "two_operand_fusion"} ins(%a, %b : !m, !m) outs(%c : !m)
  return
}

// PARALLEL-LABEL: func.func @input_changes_on_the_way
// PARALLEL-NOT: scf.
// PARALLEL: return
func.func @input_changes_on_the_way(%source: !m, %a: !m, %c: !m, %zero: f32) {
  linalg.copy ins(%source : !m) outs(%a : !m)
  linalg.fill ins(%zero : f32) outs(%source : !m)
  linalg.matmul {__internal_linalg_transform__ = "lhs_fusion"} ins(%a, %source : !m, !m) outs(%c : !m)
  return
}
