"""Lowers the TOSA dialect."""
