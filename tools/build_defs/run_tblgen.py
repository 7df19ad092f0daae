"""Runs the generator straight from a source tree, where there is no `qfuse` package yet.

usage: run_tblgen.py QFUSE_ROOT [the generator's arguments]

Specs import qfuse's own specs as `qfuse.<path>`, and other specs by their path from the working directory.
"""

import runpy
import sys
import types

if __name__ == "__main__":
    sys.dont_write_bytecode = True
    package = sys.modules["qfuse"] = types.ModuleType("qfuse")
    package.__path__ = [sys.argv.pop(1)]
    sys.path.append(".")
    runpy.run_module("qfuse.tools.tblgen.main", run_name="__main__")
