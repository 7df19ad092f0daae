"""Lowers the tfl dialect."""
