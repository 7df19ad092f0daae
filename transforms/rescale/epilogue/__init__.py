"""Replaces the rounding steps of kernels with cheaper ones, each proven equal by exhaustion."""
