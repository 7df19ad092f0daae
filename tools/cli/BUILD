load("//tools/build_defs:python.bzl", "qfuse_py_library", "requirement")

qfuse_py_library(
    name = "cli",
    srcs = glob(["**/*.py"]),
    visibility = ["//visibility:public"],
    deps = [
        "//tools",
        requirement("absl-py"),
    ],
)
