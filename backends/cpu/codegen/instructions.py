"""The target's special instructions: each as its intrinsic, and as the portable definition that can stand in for it."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Function, Value
from qfuse.backends.cpu.targets import FOUND_BY_LLVM, Dot, Target

T = TypeVar("T")


def dot_product(code: Function, dot: Dot, total: Value, activations: Value, weights: Value, fused: bool) -> Value:
    """Adds `dot.group` neighbouring products to each lane of `total`."""
    if isinstance(dot.activation, ir.FloatType):
        if fused or dot.intrinsic:
            return code.overloaded("fma", activations, weights, total)
        return code.binary("fadd", total, code.binary("fmul", activations, weights))
    if activations.bits < weights.bits:
        activations = code.resize(activations, weights.element, dot.activation.unsigned)
    if dot.intrinsic and dot.accumulates:
        factors = (weights, activations) if dot.weights_first else (activations, weights)
        return code.intrinsic(dot.intrinsic, total, total, *factors)
    if dot.intrinsic:
        total = code.binary("add", total, code.intrinsic(dot.intrinsic, total, activations, weights))
        # LLVM would regroup the additions of a whole tile, and spill it. An empty asm pins each one in place.
        return code.effect(f'call {total.type} asm sideeffect "", "=x,0"({total})', total.element, total.lanes)
    products = code.binary("mul", code.resize(activations, "i32", dot.activation.unsigned), code.resize(weights, "i32"))
    sums, *others = (code.shuffle(range(place, products.lanes, dot.group), products) for place in range(dot.group))
    for other in others:
        sums = code.binary("add", sums, other)
    return code.binary("add", total, sums)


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


def lane_orders(target: Target) -> list[tuple[int, ...]]:
    """The channels of a block that each of its vectors holds: those that `pack` puts back in order."""
    channels = range(target.block)
    if target.packs and target.block == 2 * target.lanes:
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
