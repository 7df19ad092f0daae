"""Python rules for a repository whose top-level directories are imported under `qfuse.`."""

load("@rules_python//python:defs.bzl", "PyInfo", "py_binary", "py_library")

_SITE = "_qfuse_site"

def requirement(name):
    """The label of a package in requirements_lock.txt."""
    return Label("@qfuse_pip//:" + name)

def _stage_impl(ctx):
    links = {}
    for file in ctx.files.srcs:
        path = file.short_path.removeprefix("../%s/" % ctx.label.workspace_name).removeprefix("src/qfuse/")
        links["%s/qfuse/%s" % (_SITE, path)] = file
    return [
        DefaultInfo(runfiles = ctx.runfiles(root_symlinks = links)),
        PyInfo(transitive_sources = depset(), imports = depset([_SITE])),
    ]

_stage = rule(_stage_impl, attrs = {"srcs": attr.label_list(allow_files = True)})

def qfuse_py_library(name, srcs, deps = [], **kwargs):
    """A py_library whose `ir/core.py` is importable as `qfuse.ir.core`, and by no other name."""
    _stage(name = name + "_staged", srcs = srcs, visibility = ["//visibility:private"])
    py_library(name = name, deps = [name + "_staged"] + deps, **kwargs)

def qfuse_py_binary(name, module, deps, **kwargs):
    """A py_binary that runs `module` as `python -m` would, in the directory where `bazel run` was typed."""
    main = name + "_main.py"
    native.genrule(
        name = name + "_main",
        srcs = [Label(":run_module.py")],
        outs = [main],
        cmd = "sed s/%%MODULE%%/%s/ $< > $@" % module,
        visibility = ["//visibility:private"],
    )
    py_binary(name = name, srcs = [main], main = main, deps = deps, legacy_create_init = False, **kwargs)
