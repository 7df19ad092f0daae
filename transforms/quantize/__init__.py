"""Turns float kernels between quantization marks into integer arithmetic."""
