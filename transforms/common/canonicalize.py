"""Brings IR to its simplest form. Any package under `transforms` adds to it with a `canonical` module or spec."""

import functools
import importlib
from pathlib import Path

from qfuse import ir, transforms
from qfuse.transforms.common import constants, identities_gen


@functools.cache
def _patterns() -> ir.Patterns:
    root = Path(transforms.__file__).parent
    paths = sorted(path for name in ("canonical.py", "canonical_gen.py") for path in root.rglob(name))
    names = (".".join([transforms.__name__, *path.relative_to(root).with_suffix("").parts]) for path in paths)
    found = (importlib.import_module(name).PATTERNS for name in names)
    return ir.Patterns(identities_gen.PATTERNS, *found, constants.PATTERNS)


def canonicalize(root: ir.Operation) -> None:
    # Patterns that compare values see more once equal constants are one value.
    constants.hoist(root)
    ir.rewrite_greedily(root, _patterns())
    constants.hoist(root)
