"""The target's special instructions: each as its intrinsic, and as the portable definition that can stand in for it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Function, Value, constant, like
from qfuse.backends.cpu.targets import FOUND_BY_LLVM, Dot, Target

T = TypeVar("T")
CACHE_LINE = 64


def dot_product(code: Function, dot: Dot, total: Value, activations: Value, weights: Value, fused: bool) -> Value:
    """Adds `dot.group` neighbouring products to each lane of `total`."""
    if isinstance(dot.activation, ir.FloatType):
        if fused or dot.intrinsic:
            return code.overloaded("fma", activations, weights, total)
        return code.binary("fadd", total, code.binary("fmul", activations, weights))
    if activations.bits < weights.bits:
        activations = code.resize(activations, weights.element, dot.activation.unsigned)
    if dot.style == "pairs":
        products = code.binary("mul", code.resize(activations, "i16"), code.resize(weights, "i16"))
        return add_pairs(
            code, dot, total, code.binary("add", *(code.shuffle(half, products) for half in (range(8), range(8, 16))))
        )
    if dot.burst:
        return add_pairs(code, dot, total, add_byte_pairs(code, dot, None, activations, weights))
    if dot.style == "matrix":
        return add_matrix_product(code, dot, total, *(code.shuffle(range(16), each) for each in (activations, weights)))
    if dot.intrinsic and dot.accumulates:
        # Only the last operand can be one lane of a register.
        factors = (weights, activations) if dot.style == "lane" else (activations, weights)
        return code.intrinsic(dot.intrinsic, total, total, *factors)
    if dot.intrinsic:
        total = code.binary("add", total, code.intrinsic(dot.intrinsic, total, activations, weights))
        return _pinned(code, total)
    if dot.group == 4:
        # LLVM compiles these shifts five times as fast as the shuffles below, in which it finds x86's `pmaddwd`.
        for place in range(4):
            factors = _byte(code, activations, place, dot.activation.unsigned), _byte(code, weights, place, False)
            total = code.binary("add", total, code.binary("mul", *factors))
        return total
    products = code.binary("mul", code.resize(activations, "i32", dot.activation.unsigned), code.resize(weights, "i32"))
    sums, *others = (code.shuffle(range(place, products.lanes, dot.group), products) for place in range(dot.group))
    for other in others:
        sums = code.binary("add", sums, other)
    return code.binary("add", total, sums)


class RunningSums:
    """Sums that each take the same `steps`, in order. With `vpmaddubsw`, a burst of them is added in 16 bits."""

    def __init__(self, code: Function, dot: Dot, sums: Sequence[Value], steps: int, fused: bool) -> None:
        self._code, self._dot, self._steps, self._fused = code, dot, steps, fused
        self.values, self._shorts = list(sums), dict[int, Value]()

    def add(self, position: int, step: int, activations: Value, weights: Value) -> None:
        code, dot, total = self._code, self._dot, self.values[position]
        if not dot.burst:
            self.values[position] = dot_product(code, dot, total, activations, weights, self._fused)
            return
        self._shorts[position] = add_byte_pairs(code, dot, self._shorts.get(position), activations, weights)
        if (step + 1) % dot.burst == 0 or step + 1 == self._steps:
            self.values[position] = add_pairs(code, dot, total, self._shorts.pop(position))


def _pinned(code: Function, total: Value) -> Value:
    """LLVM would regroup the additions of a whole tile, and spill it. An empty asm pins each one in place."""
    return code.pinned(total, "v" if total.lanes * total.bits == 512 else "x")


def _byte(code: Function, vector: Value, place: int, unsigned: bool, bits: int = 32) -> Value:
    """One of the bytes in each lane of so many bits, widened to fill it."""
    at_the_top = code.binary("shl", code.reinterpret(vector, f"i{bits}"), bits - 8 - 8 * place)
    return code.binary("lshr" if unsigned else "ashr", at_the_top, bits - 8)


def add_byte_pairs(code: Function, dot: Dot, shorts: Value | None, activations: Value, weights: Value) -> Value:
    """x86's `vpmaddubsw` sums two neighbouring products in 16 bits, and saturates. That is added to any `shorts`."""
    if dot.intrinsic:
        pairs = code.intrinsic(dot.intrinsic, Value("", "i16", weights.lanes // 2), activations, weights)
        return _pinned(code, code.binary("add", shorts, pairs) if shorts else pairs)
    even, odd = (
        code.binary("mul", _byte(code, activations, place, True, 16), _byte(code, weights, place, False, 16))
        for place in range(2)
    )
    pairs = code.overloaded("sadd.sat", even, odd)
    return code.binary("add", shorts, pairs) if shorts else pairs


def add_pairs(code: Function, dot: Dot, total: Value, shorts: Value) -> Value:
    """Adds two neighbouring 16-bit numbers to each lane: by Arm's `sadalp`, or on x86 as their product with ones."""
    if dot.pair_adder:
        return dot_product(code, dot.pair_adder, total, shorts, like(1, shorts), fused=False)
    if dot.intrinsic:
        return code.binary("add", total, code.intrinsic(dot.intrinsic, total, shorts))
    even, odd = (code.shuffle(range(first, shorts.lanes, 2), code.resize(shorts, "i32")) for first in range(2))
    return code.binary("add", total, code.binary("add", even, odd))


def add_matrix_product(code: Function, dot: Dot, total: Value, first: Value, second: Value) -> Value:
    """Arm's `smmla`: each operand is two rows of 8 bytes, and lane 2i + j gets the product of their rows i and j."""
    if dot.intrinsic:
        return code.intrinsic(dot.intrinsic, total, total, first, second)
    low, high = list(range(8)), list(range(8, 16))
    rows = code.shuffle(low * 2 + high * 2, first), code.shuffle((low + high) * 2, second)
    return dot_product(code, replace(dot, style=None), total, *rows, fused=False)


def scalar_dot_product(code: Function, dot: Dot, total: Value, activations: Value, weights: Value) -> Value:
    """Adds the products of two vectors of bytes to a scalar; or those of two words, each of two 16-bit numbers."""
    if dot.intrinsic and dot.in_halves:
        return code.intrinsic(dot.intrinsic, total, activations, weights, total)
    if dot.intrinsic:
        # It is not unsigned, does not subtract, and does not exchange neighbours.
        return code.intrinsic(dot.intrinsic, total, *[like(0, total)] * 3, total, activations, weights)
    if dot.in_halves:
        activations, weights = code.reinterpret(activations, "i16"), code.reinterpret(weights, "i16")
    products = code.binary(
        "mul", code.resize(activations, "i32", dot.activation == ir.UI8), code.resize(weights, "i32")
    )
    return code.binary("add", total, code.intrinsic(f"vector.reduce.add.{products.suffix}", total, products))


def prefetch(code: Function, address: Value) -> None:
    """Into the second-level cache, to be read. Any address will do."""
    code.call("@llvm.prefetch.p0", "void", address, *(constant(number, "i32") for number in (0, 2, 1)))


def wide_product(code: Function, target: Target, first: Value, second: Value) -> Value:
    """The 64 bits of two signed 32-bit numbers. Without an instruction, four short products beat the helper."""
    if not target.minimal:
        return code.binary("mul", code.resize(first, "i64"), code.resize(second, "i64"))
    (low, high), (other_low, other_high) = (
        (code.binary("and", each, 0xFFFF), code.binary("ashr", each, 16)) for each in (first, second)
    )
    carry = code.binary("lshr", code.binary("mul", low, other_low), 16)
    middle = code.binary("add", code.binary("mul", high, other_low), carry)
    other = code.binary("add", code.binary("mul", low, other_high), code.binary("and", middle, 0xFFFF))
    top = code.binary("add", code.binary("mul", high, other_high), code.binary("ashr", middle, 16))
    top = code.resize(code.binary("add", top, code.binary("ashr", other, 16)), "i64")
    bottom = code.resize(code.binary("mul", first, second), "i64", unsigned=True)
    return code.binary("or", code.binary("shl", top, 32), bottom)


def widen_half(code: Function, dot: Dot, word: Value, half: int) -> Value:
    """Arm's `sxtb16`: a word's even bytes, or its odd ones, as two 16-bit numbers."""
    word = code.overloaded("fshr", word, word, 8) if half else word
    if dot.intrinsic:
        return code.intrinsic("arm.sxtb16", word, word)
    halves = code.binary("ashr", code.binary("shl", code.reinterpret(word, "i16"), 8), 8)
    return code.pure(f"bitcast {halves} to i32", "i32")


def packed_order(first: Sequence[T], second: Sequence[T], bits: int) -> list[T]:
    """Where `pack` puts the lanes of two vectors of `bits`-wide elements: it alternates between them every 128 bits."""
    run = 128 // bits
    return [
        item
        for start in range(0, len(first), run)
        for source in (first, second)
        for item in source[start : start + run]
    ]


def pack(code: Function, target: Target, first: Value, second: Value, unsigned: bool = False) -> Value:
    """Narrows two vectors of signed integers to one of half the width, with saturation."""
    result = Value("", f"i{first.bits // 2}", 2 * first.lanes)
    if target.native and target.packs and target.packs != FOUND_BY_LLVM:
        name = f"pack{'us' if unsigned else 'ss'}{'dw' if first.bits == 32 else 'wb'}"
        return code.intrinsic(target.packs.format(name), result, first, second)
    low, high = ir.IntegerType(result.bits, "ui" if unsigned else "i").limits
    halves = (
        code.resize(code.overloaded("smin", code.overloaded("smax", half, low), high), result.element)
        for half in (first, second)
    )
    return code.shuffle(packed_order(range(first.lanes), range(first.lanes, result.lanes), first.bits), *halves)


def lane_orders(target: Target, are_packed: bool) -> list[tuple[int, ...]]:
    """The channels of a block that each of its vectors holds. If they are packed, `pack` puts those back in order."""
    channels = range(target.block)
    if are_packed and target.packs and target.block == 2 * target.lanes:
        order = packed_order(channels[: target.lanes], channels[target.lanes :], 32)
        channels = [order.index(lane) for lane in channels]  # type: ignore[assignment]
    return [tuple(channels[start : start + target.lanes]) for start in range(0, target.block, target.lanes)]


def look_up(
    code: Function,
    target: Target,
    table: NDArray[np.uint8],
    indices: Value,
    place: Callable[[NDArray[np.uint8]], Value],
) -> Value:
    """For each unsigned byte, that entry of a table of 256. `place` puts an array among the constants."""
    assert target.byte_lookup
    (intrinsic, reach), lanes = target.byte_lookup, indices.lanes
    if not target.native:
        start = place(table)
        picked = (code.pure(f"extractelement {indices}, i32 {lane}", "i8") for lane in range(lanes))
        return code.vector(
            [
                code.load(code.offset(start, code.index(code.resize(index, "i64", unsigned=True))), "i8")
                for index in picked
            ]
        )
    if reach == 128:
        parts = [code.load(place(part), "i8", lanes) for part in table.reshape(-1, lanes)]
        low, high = (
            code.intrinsic(intrinsic, indices, first, indices, second) for first, second in (parts[:2], parts[2:])
        )
        return code.select(code.binary("icmp slt", indices, 0), high, low)
    # A shuffle gives 0 for a negative index. Counting down by 16, an index so meets each row up to its own, and
    # the rows hold differences from the one before.
    found = []
    for half, rows in enumerate(table.reshape(2, 8, 16)):
        remaining = code.binary("xor", indices, -128) if half else indices
        for row in rows ^ np.vstack([rows[:1] * 0, rows[:-1]]):
            found.append(
                code.intrinsic(
                    intrinsic, indices, code.load(place(np.tile(row, lanes // 16)), "i8", lanes, reuse=False), remaining
                )
            )
            found[:] = [code.binary("xor", *found)] if len(found) == 2 else found
            remaining = code.overloaded("ssub.sat", remaining, 16)
    return found[0]
