"""Convolutions, dense layers and matrix products."""
