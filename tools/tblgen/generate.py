"""A spec file in, the text of its module out. The file assigns a `Dialect`, `Rules` or `Passes` to `SPEC`."""

import runpy
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

from qfuse.tools.tblgen.emit_ops import emit_ops
from qfuse.tools.tblgen.emit_passes import emit_passes
from qfuse.tools.tblgen.emit_rules import emit_rules
from qfuse.tools.tblgen.ops import Dialect
from qfuse.tools.tblgen.passes import Pass, Passes
from qfuse.tools.tblgen.rules import Rules
from qfuse.tools.tblgen.source import Origin, SpecError


def load(path: Path) -> Dialect | Rules | Passes:
    """Any mistake in the file is a `SpecError` at its line."""
    try:
        spec = runpy.run_path(str(path)).get("SPEC")
    except SpecError:
        raise
    except SyntaxError as error:
        raise SpecError(Origin(error.filename or str(path), error.lineno or 1), error.msg) from None
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        raise SpecError(Origin(str(path), (lines and lines[-1]) or 1), f"{type(error).__name__}: {error}") from error
    if not isinstance(spec, Dialect | Rules | Passes):
        raise SpecError(Origin(str(path), 1), "expected SPEC = Dialect(...), Rules(...) or Passes(...)")
    return spec


def module_path(spec: Path) -> Path:
    return spec.with_name(spec.stem.removesuffix("_spec") + "_gen.py")


def _own_passes(but: Path) -> Iterator[Pass]:
    root = Path(sys.modules["qfuse"].__path__[0])
    for path in (path for package in ("transforms", "backends") for path in (root / package).rglob("passes_spec.py")):
        if not path.samefile(but) and isinstance(spec := load(path), Passes):
            yield from spec.passes


def generate(path: Path, out: Path | None = None) -> str:
    """`out` is where the module will be, if not beside the spec."""
    match spec := load(path):
        case Dialect():
            ending = spec.module.removeprefix("qfuse.").replace(".", "/") + ".py"
            if not any(place.absolute().match(ending) for place in (module_path(path), out or path)):
                raise SpecError(spec.origin, f"'{spec.module}' is not the module of {out or module_path(path)}")
            lines = emit_ops(spec)
        case Rules():
            lines = emit_rules(spec)
        case Passes():
            lines = emit_passes(spec, _own_passes(but=path))
    return "\n".join([f"# Generated from {path.name}. Do not edit.", repr(spec.summary), "", *lines, ""])
