#!/bin/sh
# Of three flips, the pass leaves one.
set -ex
test "$(toy/qfuse-opt toy/flips.mlir -cse | grep -c toy.flip)" = 3
test "$(toy/qfuse-opt toy/flips.mlir -toy-simplify | grep -c toy.flip)" = 1
