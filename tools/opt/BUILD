load("//tools/build_defs:python.bzl", "qfuse_py_library", "requirement")

qfuse_py_library(
    name = "opt",
    srcs = glob(["**/*.py"]),
    visibility = ["//visibility:public"],
    deps = [
        "//tools",
        requirement("absl-py"),
    ],
)
