"""Readers that validate a model file and build IR from it."""
