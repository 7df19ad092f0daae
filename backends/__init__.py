"""The interpreter and the CPU back end."""
