"""What every kind of spec shares: its place in a file, its errors, and references to hand-written functions."""

import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Origin:
    file: str
    line: int

    @staticmethod
    def of_caller() -> "Origin":
        """The line of the spec file that is being evaluated."""
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        return Origin(frame.f_code.co_filename, frame.f_lineno)

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.line}"


class SpecError(Exception):
    def __init__(self, origin: Origin, message: str) -> None:
        super().__init__(f"{origin.file}:{origin.line}: error: {message}")


@dataclass(frozen=True)
class Function:
    """A hand-written function that generated code calls. Calling it in a rule records the call."""

    module: str
    name: str

    def __call__(self, *arguments: object) -> "Call":
        return Call(self, arguments)


@dataclass(frozen=True)
class Call:
    function: Function
    arguments: tuple[object, ...]


class Module:
    """Names a module without importing it: `Module("a.b").f` is the function `f` of `a.b`."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> Function:
        return Function(self._path, name)


class Imports:
    """The modules that a generated file uses, each under a name of its own."""

    def __init__(self) -> None:
        self._aliases: dict[str, str] = {}

    def name(self, module: str, member: str) -> str:
        alias = self._aliases.setdefault(module, "_" + "_".join(module.split(".")[-3:]))
        return f"{alias}.{member}"

    def function(self, function: Function) -> str:
        return self.name(function.module, function.name)

    def lines(self) -> list[str]:
        return [f"import {module} as {alias}" for module, alias in sorted(self._aliases.items())]


def camel_case(name: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in name.replace("-", "_").replace(".", "_").split("_"))
