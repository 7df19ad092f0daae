"""Lowers rescaling, and replaces it with cheaper arithmetic that is proven equal."""
