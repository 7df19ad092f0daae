#!/usr/bin/env bash
# Rewrites requirements_lock.txt, the packages that Bazel installs, from pyproject.toml. Needs uv.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
uv pip compile pyproject.toml --extra=onnx --extra=test --universal --python-version=3.11 --generate-hashes --quiet \
  --custom-compile-command=tools/build_defs/update_lock.sh --output-file=requirements_lock.txt "$@"
