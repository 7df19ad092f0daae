"""Passes as text: `name{option=value ...}`, and pipelines such as `builtin.module(func.func(a, b{n=1}), c)`."""

import re
from collections.abc import Mapping
from typing import Any

from qfuse import ir

Registry = Mapping[str, type[ir.Pass]]

_OPTION = re.compile(r"""([^\s=]+)(?:=(?:"([^"]*)"|'([^']*)'|\{([^}]*)\}|(\S*)))?""")
_STEP = re.compile(r"\s*(?:([\w.-]+)\s*(?:(\()|\{((?:[^{}]|\{[^{}]*\})*)\})?|([,)]))\s*")
_BOOLEANS = {"": True, "true": True, "1": True, "false": False, "0": False}


def configure(cls: type[ir.Pass], text: str) -> ir.Pass:
    """A pass with the options in `text`, which are separated by spaces. A list has commas between its items."""
    declared = {option.name: option for option in cls.OPTIONS}
    values: dict[str, Any] = {}
    for found in _OPTION.finditer(text):
        name, value = found[1], "".join(found.groups("")[1:])
        if name not in declared:
            raise ir.Error(f"'{cls.FLAG}' has no option '{name}'; it has {', '.join(declared) or 'none'}")
        option = declared[name]
        items = [item.strip() for item in value.split(",") if item] if option.is_list else [value]
        try:
            parsed = tuple(_BOOLEANS[item.lower()] if option.type is bool else option.type(item) for item in items)
        except (KeyError, ValueError):
            raise ir.Error(f"option '{name}' of '{cls.FLAG}' takes {option.type.__name__}, not '{value}'") from None
        values[name.replace("-", "_")] = parsed if option.is_list else parsed[0]
    return cls(**values)


def parse_pipeline(text: str, registry: Registry) -> list[ir.Pass | ir.NestedPass]:
    """The passes of a pipeline, in order. One that is nested in nothing runs as its flag does."""
    passes, path, position, separated = list[ir.Pass | ir.NestedPass](), list[str](), 0, True
    while position < len(text):
        step = _STEP.match(text, position)
        if not step or (step[1] and not separated) or (step[4] == ")" and not path):
            raise ir.Error(f"cannot read the pass pipeline from '{text[position:]}' on")
        name, opening, options, mark = step.groups()
        position, separated = step.end(), bool(opening) or mark == ","
        if opening:
            path.append(_checked_anchor(name, is_outermost=not path))
        elif mark == ")":
            path.pop()
        elif name:
            if name not in registry:
                raise ir.Error(f"'{name}' does not refer to a registered pass")
            configured = configure(registry[name], options or "")
            passes.append(_nest(configured, tuple(path)) if path else configured)
    if path:
        raise ir.Error("the pass pipeline has an unclosed '('")
    return passes


def _checked_anchor(name: str, is_outermost: bool) -> str:
    if name not in ("builtin.module", "func.func", "any"):
        raise ir.Error(f"a pass pipeline nests under builtin.module, func.func or any, not '{name}'")
    if is_outermost and name == "func.func":
        raise ir.Error("a pass pipeline starts at the module: write builtin.module(func.func(...))")
    return "builtin.module" if is_outermost else name


def _nest(inner: ir.Pass, path: tuple[str, ...]) -> ir.NestedPass:
    if path[-1] != inner.ANCHOR and "any" not in (inner.ANCHOR, path[-1]):
        wanted = f"{inner.ANCHOR}({inner.FLAG})"
        raise ir.Error(f"'{inner.FLAG}' cannot run on '{path[-1]}'; the pass pipeline needs {wanted}")
    return ir.NestedPass(inner, path)
