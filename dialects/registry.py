"""Every dialect that qfuse reads. Dialect `d` is in a package here, as `d/ops_gen.py` or as `d_ops_gen.py`."""

from pathlib import Path

from qfuse import ir

DIALECTS: tuple[ir.Dialect, ...] = tuple(
    ir.LazyDialect(
        path.stem.removesuffix("ops_gen").rstrip("_") or path.parent.name,
        f"{__package__}.{path.parent.name}.{path.stem}",
    )
    for path in sorted(Path(__file__).parent.glob("*/*ops_gen.py"))
)
