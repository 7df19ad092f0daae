"""Turns dynamic sizes into static ones."""
