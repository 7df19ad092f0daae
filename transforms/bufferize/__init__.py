"""Turns tensors into buffers, and places them in one arena."""
