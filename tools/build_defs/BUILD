load("@rules_python//python:defs.bzl", "py_binary")
load(":python.bzl", "requirement")

package(default_visibility = ["//visibility:public"])

exports_files([
    "import_all.py",
    "run_module.py",
    "run_pytest.py",
])

py_binary(
    name = "run_tblgen",
    srcs = ["run_tblgen.py"],
    legacy_create_init = False,
    deps = [requirement("absl-py")],
)
