"""Runs the IR of any stage on NumPy arrays."""
