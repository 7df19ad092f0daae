load("@qfuse//tools/build_defs:gentbl.bzl", "gentbl_py")
load("@rules_python//python:defs.bzl", "py_binary", "py_test")

gentbl_py(
    name = "ops",
    spec = "ops_spec.py",
)

gentbl_py(
    name = "rules",
    spec = "rules_spec.py",
    deps = ["ops_spec.py"],
)

gentbl_py(
    name = "passes",
    spec = "passes_spec.py",
)

py_binary(
    name = "qfuse-opt",
    srcs = [
        "__init__.py",
        "opt.py",
        "simplify.py",
        ":ops",
        ":passes",
        ":rules",
    ],
    legacy_create_init = False,
    main = "opt.py",
    deps = ["@qfuse//tools/opt"],
)

py_test(
    name = "simplify_test",
    size = "small",
    srcs = ["simplify_test.py"],
    data = [
        "flips.mlir",
        ":qfuse-opt",
    ],
    legacy_create_init = False,
)
