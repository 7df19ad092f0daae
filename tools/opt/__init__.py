"""qfuse-opt: MLIR text in, passes, MLIR text out."""
