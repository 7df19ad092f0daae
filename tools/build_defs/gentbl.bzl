"""gentbl_py: a spec of ops, rules or passes in, a typed Python module out."""

_QFUSE_ROOT = Label("//:BUILD").workspace_root or "."

def _gentbl_impl(ctx):
    ctx.actions.run(
        executable = ctx.executable._runner,
        arguments = [_QFUSE_ROOT, "--out=" + ctx.outputs.out.path, ctx.file.spec.path],
        inputs = [ctx.file.spec] + ctx.files.deps + ctx.files.beside + ctx.files._generator,
        outputs = [ctx.outputs.out],
        mnemonic = "TblGen",
        progress_message = "Generating %{output}",
    )

_gentbl = rule(
    _gentbl_impl,
    attrs = {
        "spec": attr.label(allow_single_file = [".py"], mandatory = True),
        "deps": attr.label_list(allow_files = [".py"]),
        "beside": attr.label_list(allow_files = [".py"]),
        "out": attr.output(mandatory = True),
        "_generator": attr.label_list(default = ["//tools/tblgen:sources", "//ir:sources"]),
        "_runner": attr.label(default = ":run_tblgen", executable = True, cfg = "exec"),
    },
)

def gentbl_py(name, spec, deps = [], out = None, **kwargs):
    """Generates a module from a spec. A mistake in the spec fails the build with its file and line.

    Args:
      name: The target. List it in the `srcs` of a py_library.
      spec: The file that assigns a `Dialect`, `Rules` or `Passes` to `SPEC`.
      deps: The files of other packages that it imports or names in a `Module`, such as `@qfuse//dialects:sources`.
      out: The module to write. By default `X_spec.py` gives `X_gen.py`.
      **kwargs: Attributes common to all rules.
    """
    out = out or spec.removesuffix("_spec.py") + "_gen.py"
    beside = native.glob(["**/*.py"], exclude = ["**/*_gen.py", out], allow_empty = True)
    _gentbl(name = name, spec = spec, deps = deps, beside = beside, out = out, **kwargs)
