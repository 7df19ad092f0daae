"""Expands math functions into plain arithmetic, which vectorizes and needs no library."""
