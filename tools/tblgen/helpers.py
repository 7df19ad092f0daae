"""Checks a spec's calls of hand-written functions against their source.

The source is parsed and not imported, since it mostly imports the very modules that are being generated.
"""

import ast
import functools
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from qfuse.tools.tblgen.source import Function, Origin, SpecError

# The annotations that say which part of the IR a parameter takes, and all that the part may be given to.
_PARTS = re.compile(r"Value|Builder|Rewriter|Operation|\w+Op")
_WIDER = {"Rewriter": "Builder", "Value": "Value"}


def check_call(function: Function, origin: Origin, arguments: Sequence[str], keywords: Sequence[str] = ()) -> None:
    """Each argument is "Value", "Rewriter", the name of an op's class, or "" for anything else."""
    definition = _definition(function.module, function.name, origin)
    if definition is None or definition.decorator_list:
        return
    given, takes = f"{function.name}({ast.unparse(definition.args)})", definition.args
    positional = [*takes.posonlyargs, *takes.args]
    by_name = {each.arg for each in (*positional[len(arguments) :], *takes.kwonlyargs)}
    required = {each.arg for each in positional[len(arguments) : len(positional) - len(takes.defaults)]}
    required |= {each.arg for each, default in zip(takes.kwonlyargs, takes.kw_defaults, strict=True) if not default}
    too_many = (len(arguments) > len(positional) and not takes.vararg) or ({*keywords} - by_name and not takes.kwarg)
    if too_many or required - {*keywords}:
        call = ", ".join([*(each or "..." for each in arguments), *(f"{name}=" for name in keywords)])
        raise SpecError(origin, f"{given} cannot be called with ({call})")
    for argument, parameter in zip(arguments, positional, strict=False):
        types = re.findall(r"\w+(?![\w.])", ast.unparse(parameter.annotation)) if parameter.annotation else []
        fits = {argument, _WIDER.get(argument, "Operation")} & {*types}
        if argument and types and all(map(_PARTS.fullmatch, types)) and not fits:
            raise SpecError(origin, f"'{parameter.arg}' of {given} cannot take a {argument}")


def _definition(module: str, name: str, origin: Origin) -> ast.FunctionDef | None:
    """None for a name that the module has, but not by a `def` of its own."""
    if module.partition(".")[0] in sys.stdlib_module_names:
        return None
    try:
        names = _names(_file(module, origin))
    except SyntaxError as error:
        raise SpecError(Origin(str(error.filename), error.lineno or 1), error.msg) from None
    if name not in names and "*" not in names:
        raise SpecError(origin, f"module '{module}' has no function '{name}'")
    return names.get(name)


def _file(module: str, origin: Origin) -> Path:
    parts, roots = module.split("."), [*sys.path, *map(str, Path(origin.file).absolute().parents)]
    if parts[0] == "qfuse":
        parts, roots = parts[1:], [*sys.modules["qfuse"].__path__]
    for path in (Path(root, *parts) for root in roots):
        for file in (Path(f"{path}.py"), path / "__init__.py"):
            if file.is_file():
                return file
    raise SpecError(origin, f"there is no module '{module}' (under Bazel, its file must be among the spec's deps)")


@functools.cache
def _names(file: Path) -> dict[str, ast.FunctionDef | None]:
    tree, names = ast.parse(file.read_bytes(), file), dict[str, ast.FunctionDef | None]()
    for statement in tree.body:
        for node in [statement] if isinstance(statement, ast.FunctionDef | ast.ClassDef) else ast.walk(statement):
            match node:
                case ast.FunctionDef(name):
                    names[name] = node
                case ast.ClassDef(name) | ast.Name(name, ast.Store()) | ast.alias(name, None) | ast.alias(_, str(name)):
                    names[name] = None
    return names
