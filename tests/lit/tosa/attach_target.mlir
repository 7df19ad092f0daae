// RUN: qfuse-opt %s -tosa-attach-target="profiles=pro_int extensions=int16,doubleround" | filecheck %s
// RUN: not qfuse-opt %s -tosa-attach-target="profiles=pro_all" 2>&1 | filecheck %s -check-prefix=UNKNOWN

// CHECK: tosa.target_env = #tosa.target_env<specification_version = "1.0", level = "8k", profiles = [pro_int], extensions = [int16, doubleround]>
// UNKNOWN: Unknown TOSA profile name passed in 'pro_all'
module {}
