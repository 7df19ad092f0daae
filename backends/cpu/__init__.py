"""Plans kernels for a CPU, generates their code, and runs it."""
