"""Lowers the mhlo, stablehlo and chlo dialects."""
