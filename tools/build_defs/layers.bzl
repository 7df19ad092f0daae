"""The layers of qfuse, and the macro that makes a directory one of their packages."""

load("@rules_python//python:defs.bzl", "py_test")
load(":gentbl.bzl", "gentbl_py")
load(":python.bzl", "qfuse_py_library")

# From the bottom up. A package imports from its own layer and from those before it, never from those after.
LAYERS = [
    "tools/tblgen",
    "ir",
    "dialects",
    "backends/interpreter",
    "transforms",
    "frontends",
    "backends/cpu",
    "api",
]

def _layer_of(package):
    for layer in LAYERS:
        if (package + "/").startswith(layer + "/"):
            return layer
    fail("//%s is in no layer: add it to LAYERS in //tools/build_defs:layers.bzl" % package)

def qfuse_package(deps = []):
    """Makes this directory a package, with a py_library of the same name and a gentbl_py for each `*_spec.py`.

    The library holds the directory's files, its generated modules, its subpackages and the layers beneath it.
    The packages of one layer may import each other, so only the layer as a whole is visible, and only to later layers.

    Args:
      deps: PyPI packages that no earlier layer brings.
    """
    package = native.package_name()
    layer = _layer_of(package)
    position = LAYERS.index(layer)
    is_layer = package == layer
    children = ["//%s/%s" % (package, child) for child in native.subpackages(include = ["**"], allow_empty = True)]
    users = LAYERS[position + 1:] if is_layer else [layer]

    # What specs may import: other specs, and the modules in which they share declarations.
    native.filegroup(
        name = "sources",
        srcs = native.glob(["**/*.py"], exclude = ["**/*_gen.py"]) + [child + ":sources" for child in children],
        visibility = ["//visibility:public"],
    )
    specs = native.glob(["**/*_spec.py"], allow_empty = True)
    generated = [spec.removesuffix("_spec.py") + "_gen" for spec in specs]
    for name, spec in zip(generated, specs):
        gentbl_py(name = name, spec = spec, deps = depset(["//dialects:sources", "//%s:sources" % layer]).to_list())

    name = package.rpartition("/")[2]
    qfuse_py_library(
        name = name,
        srcs = native.glob(["**"], exclude = ["BUILD", "**/*_gen.py", "**/__pycache__/**"]) + generated,
        deps = deps + children + ["//" + LAYERS[position - 1] if position else "//:init"],
        visibility = ["//%s:__subpackages__" % user for user in users] + (["//:__pkg__"] if is_layer else []),
    )

    if is_layer:
        # Visibility governs BUILD files. This holds the import statements to the same order.
        py_test(
            name = "layering_test",
            size = "small",
            srcs = [Label(":import_all.py")],
            main = Label(":import_all.py"),
            deps = [name],
            legacy_create_init = False,
        )
