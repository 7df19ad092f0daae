load("//tools/build_defs:layers.bzl", "qfuse_package")
load("//tools/build_defs:python.bzl", "requirement")

qfuse_package(deps = [requirement("onnx")])
