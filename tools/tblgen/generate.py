"""A spec file in, the text of its module out. The file assigns a `Dialect`, `Rules` or `Passes` to `SPEC`."""

import runpy
import traceback
from pathlib import Path

from qfuse.tools.tblgen.emit_ops import emit_ops
from qfuse.tools.tblgen.emit_passes import emit_passes
from qfuse.tools.tblgen.emit_rules import emit_rules
from qfuse.tools.tblgen.ops import Dialect
from qfuse.tools.tblgen.passes import Passes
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


def generate(path: Path) -> str:
    match spec := load(path):
        case Dialect():
            lines = emit_ops(spec)
        case Rules():
            lines = emit_rules(spec)
        case Passes():
            lines = emit_passes(spec)
    return "\n".join([f"# Generated from {path.name}. Do not edit.", repr(spec.summary), "", *lines, ""])
