"""Raises linalg, and the dialects around it, to mhlo."""
