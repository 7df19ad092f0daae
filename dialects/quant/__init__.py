"""Quantization: casts, fake quantization and kernel regions."""
