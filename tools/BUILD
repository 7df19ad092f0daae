load("//tools/build_defs:python.bzl", "qfuse_py_binary", "qfuse_py_library")

package(default_visibility = ["//visibility:public"])

exports_files(["__init__.py"])

# What the commands share.
qfuse_py_library(
    name = "tools",
    srcs = glob(["*.py"]),
    visibility = [":__subpackages__"],
    deps = ["//:qfuse"],
)

qfuse_py_binary(
    name = "qfuse",
    module = "qfuse.tools.cli.main",
    deps = ["//tools/cli"],
)

qfuse_py_binary(
    name = "qfuse-opt",
    module = "qfuse.tools.opt.main",
    deps = ["//tools/opt"],
)
