"""Prints a model's scores for a ramp of pixels, with commas between them."""

import sys

import numpy as np

import qfuse

if __name__ == "__main__":
    model = qfuse.compile(sys.argv[1], cache=False)
    print(*model(np.arange(-128, 128, 4, np.int8).reshape(1, 8, 8, 1)).ravel(), sep=", ")
