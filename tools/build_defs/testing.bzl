"""Test rules: pytest files, and lit-style files of MLIR text."""

load("@rules_python//python:defs.bzl", "py_test")
load(":python.bzl", "requirement")

_MAIN = Label(":run_pytest.py")
_LIT_RUNNER = Label("//tests:lit/lit_test.py")

def pytest_test(name, srcs, deps = [], data = [], **kwargs):
    """Runs pytest on `srcs`, with the settings of pyproject.toml."""
    py_test(
        name = name,
        srcs = srcs + [_MAIN],
        main = _MAIN,
        args = ["$(rootpath %s)" % src for src in srcs],
        data = data + [Label("//:pyproject.toml")],
        deps = deps + [requirement("pytest")],
        legacy_create_init = False,
        **kwargs
    )

def pytest_tests(srcs, **kwargs):
    """A pytest_test for each top directory among `srcs`, so that Python starts once for an area, not once for a file."""
    areas = {}
    for src in srcs:
        areas.setdefault(src.partition("/")[0].removesuffix(".py"), []).append(src)
    for area, files in areas.items():
        pytest_test(name = area.removesuffix("_test") + "_test", srcs = files, **kwargs)

def lit_test(name, srcs, deps = [], **kwargs):
    """Runs the `RUN:` lines of the .mlir files in `srcs`, with `qfuse-opt` and `filecheck`. Each file is one case."""
    pytest_test(name = name, srcs = [_LIT_RUNNER], data = srcs, deps = deps + [requirement("filecheck")], **kwargs)
