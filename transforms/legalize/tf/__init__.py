"""Lowers the tf dialect to mhlo."""
