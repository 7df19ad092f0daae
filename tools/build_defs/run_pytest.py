"""The main program of every pytest target. It reports each case to Bazel, and honours `--test_filter`."""

import os
import sys

import pytest

if __name__ == "__main__":
    options = ["-p", "no:cacheprovider", f"--junitxml={os.environ['XML_OUTPUT_FILE']}"]
    options += ["-k", os.environ.get("TESTBRIDGE_TEST_ONLY", "")]
    sys.exit(pytest.main([*options, *sys.argv[1:]]))
