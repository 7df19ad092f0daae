load("@qfuse//tools/build_defs:library.bzl", "qfuse_library")
load("@rules_cc//cc:defs.bzl", "cc_test")
load("@rules_python//python:defs.bzl", "py_binary")

MODEL = "@qfuse//examples/digits:digits_int8.tflite"

# The Python library. Its answer is what the C++ test expects.
py_binary(
    name = "score",
    srcs = ["score.py"],
    legacy_create_init = False,
    deps = ["@qfuse"],
)

genrule(
    name = "expected",
    srcs = [MODEL],
    outs = ["expected.inc"],
    cmd = "$(execpath :score) $< > $@",
    tools = [":score"],
)

# The same model twice: with the C interface, and as a class like tfcompile's.
qfuse_library(
    name = "digits",
    model = MODEL,
)

qfuse_library(
    name = "digits_class",
    cpp_class = "demo::Digits",
    model = MODEL,
    optimize = "memory",
)

# For firmware. `bazel test //...` builds its object file and header, which takes no Arm toolchain.
qfuse_library(
    name = "digits_m4",
    model = MODEL,
    optimize = "memory",
    reference = "tflm",
    target_abi = "hard",
    target_cpu = "cortex-m4",
    target_features = "+strict-align",
    target_triple = "thumbv7em-none-eabihf",
)

cc_test(
    name = "digits_test",
    size = "small",
    srcs = [
        "digits_test.cc",
        "expected.inc",
    ],
    copts = [
        "-Wall",
        "-Wextra",
        "-Werror",
    ],
    deps = [
        ":digits",
        ":digits_class",
    ],
)
