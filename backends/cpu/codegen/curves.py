"""Stores a large table of a smooth 16-bit function in a fraction of the flash, and loses no bit of it."""

from typing import NamedTuple

import numpy as np

from qfuse import ir

_SMALLEST_TABLE = 4096


class Curve(NamedTuple):
    """An entry is the line between two knots, rounded down, plus `least`, plus an excess of `bits` bits."""

    # There are 2^span_bits entries from one knot to the next.
    span_bits: int
    knots: ir.Array
    least: int
    bits: int
    excesses: ir.Array

    @staticmethod
    def of(table: ir.Array) -> "Curve | None":
        if table.dtype != np.int16 or table.size < _SMALLEST_TABLE:
            return None
        curves = filter(None, (_fit(table.ravel().astype(np.int32), span_bits) for span_bits in range(3, 8)))
        return min(curves, key=lambda curve: curve.knots.nbytes + curve.excesses.nbytes, default=None)


def _fit(entries: ir.Array, span_bits: int) -> Curve | None:
    knots = np.append(entries[:: 2**span_bits], entries[-1])
    knot, step = np.divmod(np.arange(len(entries)), 2**span_bits)
    excess = entries - knots[knot] - (np.diff(knots)[knot] * step >> span_bits)
    least, bits = int(excess.min()), next((bits for bits in (1, 2, 4, 8) if np.ptp(excess) < 2**bits), 0)
    digits = (excess - least)[:, None] >> np.arange(bits) & 1
    return (
        Curve(span_bits, knots.astype(np.int16), least, bits, np.packbits(digits, bitorder="little")) if bits else None
    )
