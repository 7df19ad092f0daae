"""Passes that know nothing of any target."""
