"""Lowers source dialects to TOSA, and TOSA to linalg."""
