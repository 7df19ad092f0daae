"""Turns a program into an object file and headers that need no runtime."""
