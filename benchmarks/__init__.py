"""Measures qfuse beside other runtimes and compilers. `benchmarks/run` installs them and starts a benchmark."""
