"""@qfuse_pip: the host's Python as a toolchain, and the hash-locked PyPI packages as one py_library each."""

_BUILD = """\
load("@rules_python//python:defs.bzl", "py_library", "py_runtime", "py_runtime_pair")

package(default_visibility = ["//visibility:public"])

py_runtime(name = "_py3", interpreter = "python.sh", python_version = "PY3", stub_shebang = "#!{python}")
py_runtime_pair(name = "_pair", py3_runtime = ":_py3")
toolchain(name = "_toolchain", toolchain = ":_pair", toolchain_type = "@bazel_tools//tools/python:toolchain_type")

[py_library(name = name, data = each["data"], deps = each["deps"], imports = ["site"]) for name, each in {packages}.items()]
"""

def _run(ctx, *command):
    result = ctx.execute(command, timeout = 1800)
    if result.return_code:
        fail("%s failed:\n%s" % (command[0], result.stderr))
    return result.stdout.strip()

def _pip_impl(ctx):
    lock, indexer = ctx.read(ctx.attr.lock), ctx.read(ctx.attr._indexer)
    python = ctx.os.environ.get("QFUSE_PYTHON", "python3")
    if _run(ctx, python, "-c", "import sys; print(sys.version_info >= (3, 11))") != "True":
        fail("qfuse needs Python 3.11 or later, and `%s` is older. Set QFUSE_PYTHON to a newer one." % python)

    ctx.report_progress("Installing the packages of requirements_lock.txt")
    ctx.file("lock.txt", lock)
    _run(ctx, python, "-m", "pip", "install", "--require-hashes", "--only-binary=:all:", "--no-deps", "--target=site", "-r", "lock.txt")

    # -S hides the host's site-packages, so an undeclared dependency fails.
    executable = _run(ctx, python, "-c", "import os, sys; print(os.path.realpath(sys.executable))")
    ctx.file("python.sh", '#!/bin/sh\nexec "%s" -S "$@"\n' % executable, executable = True)
    ctx.file("BUILD", _BUILD.format(python = executable, packages = _run(ctx, python, "-c", indexer)))

_pip = repository_rule(
    _pip_impl,
    attrs = {"lock": attr.label(), "_indexer": attr.label(default = ":index_site.py")},
    configure = True,
    environ = ["QFUSE_PYTHON"],
)

def _declare_packages(_module_ctx = None):
    _pip(name = "qfuse_pip", lock = Label("//:requirements_lock.txt"))

python_packages = module_extension(_declare_packages, doc = "Does for MODULE.bazel what `qfuse_deps` does for WORKSPACE.")

def qfuse_deps():
    """Call this from WORKSPACE, after rules_python is set up."""
    _declare_packages()
    native.register_toolchains("@qfuse_pip//:_toolchain")
