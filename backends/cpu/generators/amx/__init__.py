"""Products of bytes on Intel's matrix unit."""
