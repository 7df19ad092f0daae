"""Every dialect that qfuse reads: each `ops_gen` module in a package here holds one."""

import importlib
from pathlib import Path

from qfuse import ir

DIALECTS: tuple[ir.Dialect, ...] = tuple(
    importlib.import_module(f"{__package__}.{path.parent.name}.{path.stem}").DIALECT
    for path in sorted(Path(__file__).parent.glob("*/*ops_gen.py"))
)
