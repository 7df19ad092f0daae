"""Writes LLVM IR for planned kernels and for the function that calls them."""
