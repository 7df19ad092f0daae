"""qfuse_library: a model in, a cc_library of its object file and header out."""

load("@rules_cc//cc:defs.bzl", "cc_library")

_TRIPLE_OF_PLATFORM = {
    Label("@bazel_tools//src/conditions:linux_x86_64"): "x86_64-linux-gnu",
    Label("@bazel_tools//src/conditions:linux_aarch64"): "aarch64-linux-gnu",
    Label("@bazel_tools//src/conditions:darwin_x86_64"): "x86_64-apple-darwin",
    Label("@bazel_tools//src/conditions:darwin_arm64"): "arm64-apple-darwin",
}

_TEXT_FLAGS = [
    "target_triple",
    "target_features",
    "target_abi",
    "optimize",
    "reference",
    "entry",
    "input_shapes",
    "max_sizes",
    "cpp_class",
]

def _compile_impl(ctx):
    if "host" in ctx.attr.target_cpu or not ctx.attr.target_triple:
        fail("the code must not depend on the machine that builds it: name a target_triple and a target_cpu")
    arguments = ctx.actions.args().add("compile").add(ctx.file.model)
    arguments.add(ctx.outputs.header, format = "--out_header=%s")
    arguments.add(ctx.outputs.object, format = "--out_function_object=%s")
    arguments.add(ctx.attr.symbol_prefix, format = "--name=%s")
    arguments.add_all(ctx.files.config, format_each = "--config=%s")
    for name in _TEXT_FLAGS + ["target_cpu"]:
        if getattr(ctx.attr, name):
            arguments.add("--%s=%s" % (name, getattr(ctx.attr, name)))
    ctx.actions.run(
        executable = ctx.executable._qfuse,
        arguments = [arguments],
        inputs = [ctx.file.model] + ctx.files.config + ctx.files.model_data,
        outputs = [ctx.outputs.header, ctx.outputs.object],
        mnemonic = "QfuseCompile",
        progress_message = "Compiling the model %{input}",
    )

_compile = rule(
    _compile_impl,
    attrs = {
        "model": attr.label(allow_single_file = True, mandatory = True),
        "model_data": attr.label_list(allow_files = True),
        "config": attr.label(allow_single_file = True),
        "symbol_prefix": attr.string(),
        "target_cpu": attr.string(default = "any"),
        "header": attr.output(),
        "object": attr.output(),
        "_qfuse": attr.label(default = "//tools:qfuse", executable = True, cfg = "exec"),
    } | {name: attr.string() for name in _TEXT_FLAGS},
)

def qfuse_library(name, model, symbol_prefix = None, target_triple = None, visibility = None, **kwargs):
    """Compiles a model into a cc_library whose header is `<package>/<name>.h`.

    Args:
      name: The cc_library.
      model: The model's file.
      symbol_prefix: Starts the C symbols and macros. By default it is `name`, with `_` for any other sign.
      target_triple: An LLVM triple. By default it is that of Bazel's target platform.
      visibility: That of the cc_library.
      **kwargs: `target_cpu`, `target_features`, `target_abi`, `optimize`, `reference`, `entry`, `input_shapes`,
        `max_sizes`, `config` and `cpp_class`, as the flags of `qfuse compile`; `model_data`, the files that the model
        refers to; and attributes common to all rules.
    """
    _compile(
        name = name + "_compiled",
        model = model,
        symbol_prefix = symbol_prefix or "".join([char if char.isalnum() else "_" for char in name.elems()]),
        target_triple = target_triple or select(_TRIPLE_OF_PLATFORM, no_match_error = "name a target_triple"),
        header = name + ".h",
        object = name + ".o",
        visibility = ["//visibility:private"],
        **kwargs
    )
    cc_library(
        name = name,
        srcs = [name + ".o"],
        hdrs = [name + ".h"],
        linkstatic = True,
        visibility = visibility,
        **{key: kwargs[key] for key in ("tags", "testonly", "target_compatible_with") if key in kwargs}
    )
