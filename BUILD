load("//tools/build_defs:python.bzl", "qfuse_py_library")

exports_files(["pyproject.toml"])

# What tests/docs reads.
filegroup(
    name = "pages",
    srcs = [
        "README.md",
        ":graphdef_example",
    ] + glob([
        "docs/*.md",
        "examples/cmake/*.c",
        "examples/mlir/*.mlir",
    ]),
    visibility = ["//tests:__pkg__"],
)

filegroup(
    name = "graphdef_example",
    srcs = glob(["examples/graphdef/*.pbtxt"]),
    visibility = ["//tests:__pkg__"],
)

# The whole library: `import qfuse`.
qfuse_py_library(
    name = "qfuse",
    srcs = [
        "src/qfuse/litert.py",
        "src/qfuse/onnxruntime.py",
    ],
    visibility = ["//visibility:public"],
    deps = ["//api"],
)

# What lies above and between the layers.
qfuse_py_library(
    name = "init",
    srcs = [
        "src/qfuse/__init__.py",
        "src/qfuse/py.typed",
        "src/qfuse/system.py",
        "//backends:__init__.py",
        "//tools:__init__.py",
    ],
    visibility = ["//tools/tblgen:__pkg__"],
)
