"""The template of a binary's main program. `qfuse_py_binary` fills in the module."""

import os
import runpy

if __name__ == "__main__":
    # `bazel run` starts a program among its runfiles, but the paths on its command line are the user's.
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))
    runpy.run_module("%MODULE%", run_name="__main__", alter_sys=True)
