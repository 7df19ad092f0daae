load("//tools/build_defs:layers.bzl", "qfuse_package")

qfuse_package()
