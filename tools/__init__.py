"""The commands and the generator."""
