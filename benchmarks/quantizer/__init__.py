"""Races `qfuse.quantize` against other quantizers."""
