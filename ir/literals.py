"""The values of numbers and of constant tensors, as MLIR writes them: in decimal, in hexadecimal or as a resource."""

import math
import re
from typing import Any

import numpy as np

from qfuse.ir.attributes import Array
from qfuse.ir.scanner import Scanner
from qfuse.ir.types import I1, I64, FloatType, IndexType, IntegerType, QuantizedType, ShapedType, Type

NUMBER = re.compile(r"-?(?:0x[0-9a-fA-F]{1,1000}|[0-9]{1,1000}(?:\.[0-9]*(?:[eE][-+]?[0-9]+)?)?)|true\b|false\b")
# The other float types are held as float32, with which they share no bits.
_FLOATS_WITH_BITS = ("f16", "bf16", "f32", "f64")


def _storage(element: Type) -> Type:
    return element.storage if isinstance(element, QuantizedType) else I64 if isinstance(element, IndexType) else element


def number_value(text: str, type: Type) -> Any:
    """The value of a literal, or a ValueError. Signless integers may be written signed or unsigned."""
    storage = _storage(type)
    if isinstance(storage, IntegerType) and "." not in text:
        value = {"true": 1, "false": 0}[text] if text.isalpha() else int(text, 16 if "x" in text else 10)
        low, high = storage.limits
        if not (-1 if storage == I1 else low) <= value <= (high if storage.prefix == "si" else high - low):
            raise ValueError("integer constant out of range for attribute")
        return (value - low) % (high - low + 1) + low
    if isinstance(type, FloatType) and not text.isalpha():
        if type.width > 64:
            raise ValueError(f"constants of type '{type}' are not supported")
        if "x" not in text:
            with np.errstate(over="ignore"):
                real = float(type.dtype.type(text))
            if type.name in _FLOATS_WITH_BITS or math.isfinite(real):
                return real
        elif 0 <= int(text, 16) < 2**type.width:
            return float(_from_bytes(int(text, 16).to_bytes(-(-type.width // 8), "little"), type)[0])
    raise ValueError(f"'{text}' is not a value of type '{type}'")


def hex_bytes(scanner: Scanner) -> bytes:
    """Reads a string such as "0x01FF", which may be megabytes long."""
    start, end = scanner.position, scanner.text.find('"', scanner.position + 1)
    try:
        if not scanner.at('"0x') or end < 0:
            raise ValueError
        data = bytes.fromhex(scanner.text[start + 3 : end])
    except ValueError:
        raise scanner.error("expected string containing hex digits starting with `0x`") from None
    scanner.advance(end + 1)
    return data


def elements_of(data: bytes | memoryview, type: ShapedType, packed_bits: bool) -> Array:
    """All elements, or the one of a splat. With `packed_bits`, a byte may hold eight values of `i1`.

    MLIR 22 packs them so, and later versions give each a byte. The length tells which.
    """
    if packed_bits and _storage(type.element).dtype == bool and len(data) == -(-type.size // 8):
        flat = np.unpackbits(np.frombuffer(data, np.uint8), count=type.size, bitorder="little").view(bool)
    else:
        flat = _from_bytes(data, _storage(type.element))
    if flat.size not in (1, type.size):
        raise ValueError(f"elements hex data size is invalid for provided type: '{type}'")
    return flat.reshape(() if flat.size == 1 else type.shape)


def _from_bytes(data: bytes | memoryview, element: Type) -> Array:
    """Each value takes whole bytes, the lowest first."""
    is_integer = isinstance(element, IntegerType) and 0 < element.width <= 64
    if not (isinstance(element, IntegerType | FloatType) and (is_integer or str(element) in _FLOATS_WITH_BITS)):
        raise ValueError(f"hexadecimal constants of type '{element}' are not supported")
    stored, held = -(-element.width // 8), element.dtype.itemsize
    if len(data) % stored:
        raise ValueError(f"{len(data)} bytes are not a whole number of '{element}' elements")
    if element.width == 8 * held:
        return np.frombuffer(data, element.dtype)
    # With the bytes at the top of a wider number, bf16 is float32 and an integer extends by a shift.
    wide = np.zeros((len(data) // stored, held), np.uint8)
    wide[:, held - stored :] = np.frombuffer(data, np.uint8).reshape(-1, stored)
    if not is_integer:
        return wide.view(element.dtype).ravel()
    bits = wide.view(np.uint8 if element.width == 1 else element.dtype).ravel()
    return np.asarray(bits << (8 * stored - element.width) >> (8 * held - element.width), element.dtype)


def read_resources(scanner: Scanner) -> dict[str, memoryview]:
    """Reads `{-# dialect_resources: {builtin: {name: "0x...", ...}} #-}`, and gives the blobs by name."""
    blobs = {}

    def entry(path: tuple[str, ...]) -> None:
        name = scanner.name()
        scanner.expect(":")
        if path == ("dialect_resources", "builtin"):
            # The first four bytes state an alignment.
            blobs[name] = memoryview(hex_bytes(scanner))[4:]
        elif scanner.at("{"):
            scanner.delimited("{", lambda: entry((*path, name)), "}")
        else:
            scanner.name()

    scanner.delimited("{-#", lambda: entry(()), "#-}")
    return blobs
