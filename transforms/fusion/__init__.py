"""Fuses linalg ops, and forms kernels of them."""
