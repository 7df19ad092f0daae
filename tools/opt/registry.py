"""Every pass of qfuse: each `passes_gen` module under `transforms` and `backends` lists some."""

import importlib
from pathlib import Path

import qfuse
from qfuse import ir

_ROOT = Path(qfuse.__file__).parent

PASSES: tuple[type[ir.Pass], ...] = tuple(
    each
    for package in ("transforms", "backends")
    for path in sorted((_ROOT / package).rglob("passes_gen.py"))
    for each in importlib.import_module(".".join(["qfuse", *path.relative_to(_ROOT).with_suffix("").parts])).PASSES
)
