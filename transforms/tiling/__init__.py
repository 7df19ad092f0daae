"""Tiles structured ops, and fuses their producers into the loops."""
