load("@rules_python//python:defs.bzl", "py_library")
load("//tools/build_defs:python.bzl", "requirement")
load("//tools/build_defs:testing.bzl", "lit_test", "pytest_test", "pytest_tests")

exports_files(["lit/lit_test.py"])

# tests/oracles needs outside programs and models, so pytest runs it without Bazel.
NOT_HERE = ["oracles/**"]

# As under plain pytest, a test may import any module here.
py_library(
    name = "support",
    testonly = True,
    srcs = glob(
        ["**/*.py"],
        exclude = NOT_HERE,
    ),
    data = glob(
        ["**"],
        exclude = [
            "BUILD",
            "lit/**",
            "**/*.py",
            "**/__pycache__/**",
        ] + NOT_HERE,
        allow_empty = True,
    ) + [
        "lit/tosa/control.mlir",
        "//:graphdef_example",
    ],
    visibility = ["//:__subpackages__"],
    deps = [
        "//:qfuse",
        "//tools/cli",
        "//tools/opt",
        requirement("filecheck"),
        requirement("hypothesis"),
    ],
)

pytest_tests(
    timeout = "long",
    srcs = glob(
        ["**/*_test.py"],
        exclude = [
            "docs/**",
            "lit/lit_test.py",
        ] + NOT_HERE,
        allow_empty = True,
    ),
    deps = [
        ":support",
        "//examples/digits",
    ],
)

pytest_test(
    name = "docs_test",
    srcs = glob(["docs/*_test.py"]),
    data = ["//:pages"],
    deps = [
        ":support",
        "//examples/digits",
    ],
)

lit_test(
    name = "lit_files_test",
    srcs = glob(["lit/**/*.mlir"]),
    deps = [":support"],
)
