"""A spec file in, the text of its module out. The file assigns a `Dialect`, `Rules` or `Passes` to `SPEC`."""

import runpy
from pathlib import Path

from qfuse.tools.tblgen.emit_ops import emit_ops
from qfuse.tools.tblgen.emit_passes import emit_passes
from qfuse.tools.tblgen.emit_rules import emit_rules
from qfuse.tools.tblgen.ops import Dialect
from qfuse.tools.tblgen.passes import Passes
from qfuse.tools.tblgen.rules import Rules
from qfuse.tools.tblgen.source import Origin, SpecError


def generate(path: Path) -> str:
    spec = runpy.run_path(str(path)).get("SPEC")
    match spec:
        case Dialect():
            lines = emit_ops(spec)
        case Rules():
            lines = emit_rules(spec)
        case Passes():
            lines = emit_passes(spec)
        case _:
            raise SpecError(Origin(str(path), 1), "expected SPEC = Dialect(...), Rules(...) or Passes(...)")
    return "\n".join([f"# Generated from {path.name}. Do not edit.", repr(spec.summary), "", *lines, ""])
