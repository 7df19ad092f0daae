"""Numbers of fewer than 8 bits, as files store them."""

import numpy as np

from qfuse import ir


def unpacked(packed: ir.Array, bits: int) -> ir.Array:
    """The numbers in the bytes of the last axis, from the low bits up. They are signed if the bytes are."""
    numbers = np.stack([packed << 8 - bits - low >> 8 - bits for low in range(0, 8, bits)], -1)
    return numbers.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)
