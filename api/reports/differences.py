"""Says whether, and how, two tensors differ."""

import numpy as np

from qfuse import ir

# Sums of floats are taken in another order than the interpreter's. This is a share of the tensor's largest magnitude.
FLOAT_TOLERANCE = 1e-4


def difference(actual: ir.Array, expected: ir.Array, steps: int = 0) -> str | None:
    """Integers may differ by `steps`, and floats by the tolerance."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype.newbyteorder("="):
        return f"it is {actual.dtype}{list(actual.shape)}, but {expected.dtype}{list(expected.shape)} was expected"
    with np.errstate(invalid="ignore"):
        apart = np.abs(actual.astype(np.float64) - expected)
    wrong = actual != expected
    if expected.dtype.kind == "f":
        allowed = FLOAT_TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        wrong = wrong & ~(apart <= allowed) & ~(np.isnan(actual) & np.isnan(expected))
    elif steps:
        wrong = apart > steps
    if not wrong.any():
        return None
    return f"{np.count_nonzero(wrong):,} of {wrong.size:,} values differ, by up to {apart[wrong].max():.6g}"


def distance(actual: ir.Array, expected: ir.Array) -> float:
    """The greatest difference between two elements at the same place, leaving out NaN."""
    with np.errstate(invalid="ignore"):
        return float(np.fmax.reduce(np.abs(actual.astype(np.float64) - expected), axis=None, initial=0))


def changed_classes(actual: ir.Array, expected: ir.Array) -> tuple[int, int]:
    """How many rows of scores, along the last axis, have their greatest elsewhere; and how many rows there are."""
    if actual.shape != expected.shape or not actual.size or actual.shape[-1:] in ((), (1,)):
        return 0, 0
    changed = actual.argmax(-1) != expected.argmax(-1)
    return int(np.count_nonzero(changed)), changed.size
