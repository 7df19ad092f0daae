"""Of three flips, the pass leaves one."""

import subprocess

if __name__ == "__main__":
    for flag, flips in ("-cse", 3), ("-toy-simplify", 1):
        assert subprocess.check_output(["toy/qfuse-opt", "toy/flips.mlir", flag], text=True).count("toy.flip") == flips
