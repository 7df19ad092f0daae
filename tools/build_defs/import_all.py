"""Imports every module of qfuse that is in reach, which under Bazel is one layer and those beneath it."""

import importlib
import pkgutil

import qfuse

if __name__ == "__main__":
    for module in pkgutil.walk_packages(qfuse.__path__, "qfuse."):
        importlib.import_module(module.name)
