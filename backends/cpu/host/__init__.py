"""Writes the LLVM IR between kernels: views, control flow, parallel loops and the calls."""
