"""AArch64's inner loops on bytes. A pixel's activations are loaded 16 at a time, and serve several steps.

| Style | A step of a vector of 4 channels |
| --- | --- |
| lane | `sdot` with one lane of the activations |
| pairs | `smull` and `smlal2` add two products in 16 bits, which they fit unless a weight is -128; then `sadalp` |
| matrix | Two `smmla` for two pixels. Until the loop ends, a register has two channels of both |
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence

from qfuse import ir
from qfuse.backends.cpu.codegen.dots import DotKernel, Sums, streaming_order
from qfuse.backends.cpu.codegen.function import Value
from qfuse.backends.cpu.codegen.instructions import add_matrix_product, add_pairs

_REGISTER = 16
# How many sums take each instruction in turn. A core that runs in order needs some to hide their latency.
_TOGETHER = 4
_Key = tuple[int, int]
# Gives the register of a pixel's activations.
_Load = Callable[[int], Value]


def in_pairs(packed: ir.Array) -> ir.Array:
    """For each vector of [channel, 4] weights: the first two of every channel, and then the last two."""
    return packed.reshape(-1, 4, 2, 2).swapaxes(1, 2).reshape(packed.shape)


class LaneProducts:
    """`places` has, for each of a tile's vectors, where its activations start and where its weights do."""

    def __init__(self, kernel: DotKernel, places: dict[_Key, tuple[int, int]]) -> None:
        self._kernel, self._code, self._dot = kernel, kernel.code, kernel.dot
        self._keys, self._places, self._order = list(places), places, streaming_order(places)
        if self._dot.style == "matrix":
            # A last pixel without a partner is taken twice.
            self._places = {(pixel ^ 1, vector): place for (pixel, vector), place in places.items()} | places
            self._order = sorted(self._places, key=lambda key: key[::-1])

    def enter(self, sums: Sums) -> list[Value]:
        """The sums as the loop carries them."""
        return list(self._swap({key: sums.get(key) or sums[key[0] ^ 1, key[1]] for key in self._places}).values())

    def leave(self, carried: Sequence[Value]) -> Sums:
        sums = self._swap(dict(zip(self._places, carried, strict=True)))
        return {key: sums[key] for key in self._keys}

    def _swap(self, sums: Sums) -> Sums:
        if self._dot.style != "matrix":
            return sums
        picks = (0, 1, 4, 5), (2, 3, 6, 7)
        return {
            (pixel, vector): self._code.shuffle(picks[pixel % 2], sums[pixel & ~1, vector], sums[pixel | 1, vector])
            for pixel, vector in sums
        }

    def add(
        self, carried: Sequence[Value], locate: Callable[[int], Value], steps: Sequence[tuple[int, Value]]
    ) -> list[Value]:
        """Each step has the offset of its activations, and a pointer to its weights."""
        sums, group = dict(zip(self._places, carried, strict=True)), self._dot.group
        reach = _REGISTER if self._kernel.nest.slack(self._kernel.activation.value) >= _REGISTER else group
        runs: list[list[tuple[int, Value]]] = []
        for step in steps:
            if not runs or step[0] - runs[-1][0][0] not in range(0, reach, group):
                runs.append([])
            runs[-1].append(step)
        for run in runs:
            start = run[0][0]
            # Registers are too few to keep a load for a later run.
            with self._code.scope():
                load = functools.partial(self._load, locate, start, reach)
                if self._dot.style == "matrix":
                    # Both halves are taken at once, which frees the registers that were loaded.
                    for key, (offset, _) in itertools.product(self._order, reversed(run)):
                        self._two_pixels(key, load, offset - start)
                for (offset, weights), first in itertools.product(run, range(0, len(sums), _TOGETHER)):
                    some = {key: sums[key] for key in self._order[first : first + _TOGETHER]}
                    sums.update(zip(some, self._pinned(self._step(some, load, offset - start, weights)), strict=True))
        return list(sums.values())

    def _step(self, sums: Sums, load: _Load, first: int, weights: Value) -> Iterable[Value]:
        """The step's activations start at the byte `first` of their registers."""
        code, dot = self._code, self._dot

        def factors(key: _Key) -> Value:
            half = _REGISTER * (key[0] % 2) if dot.style == "matrix" else 0
            return code.load(code.offset(weights, self._places[key][1] + half), "i8", _REGISTER)

        def lane(key: _Key, size: int, place: int) -> Value:
            loaded = code.reinterpret(load(self._places[key][0]), f"i{8 * size}")
            return code.reinterpret(code.shuffle([place // size] * loaded.lanes, loaded), "i8")

        def shorts(key: _Key, half: int) -> Value:
            operands, picks = (
                (self._opaque(lane(key, 2, first + 2 * half)), factors(key)),
                range(8 * half, 8 * half + 8),
            )
            return code.binary("mul", *(code.resize(code.shuffle(picks, each), "i16") for each in operands))

        if dot.style == "lane":
            return [self._kernel.accumulate(sums[key], lane(key, 4, first), factors(key)) for key in sums]
        if dot.style == "matrix":
            return [
                add_matrix_product(code, dot, sums[key], self._two_pixels(key, load, first), factors(key))
                for key in sums
            ]
        pairs = self._pinned(shorts(key, 0) for key in sums)
        pairs = self._pinned(code.binary("add", each, shorts(key, 1)) for key, each in zip(sums, pairs, strict=True))
        return [add_pairs(code, dot, *each) for each in zip(sums.values(), pairs, strict=True)]

    def _load(self, locate: Callable[[int], Value], start: int, count: int, pixel: int) -> Value:
        loaded = self._code.load(locate(pixel + start), "i8", count)
        return self._opaque(self._code.shuffle([lane % count for lane in range(_REGISTER)], loaded))

    def _two_pixels(self, key: _Key, load: _Load, first: int) -> Value:
        code, (pixel, vector) = self._code, key
        rows = (code.reinterpret(load(self._places[each, vector][0]), "i64") for each in (pixel & ~1, pixel | 1))
        return self._opaque(code.reinterpret(code.shuffle((first // 8, first // 8 + 2), *rows), "i8"))

    def _opaque(self, value: Value) -> Value:
        """Otherwise LLVM would load each lane on its own."""
        text = f'call {value.type} asm "", "=w,0"({value})'
        return self._code.pure(text, value.element, value.lanes) if self._dot.intrinsic else value

    def _pinned(self, values: Iterable[Value]) -> list[Value]:
        """All are computed by now. Otherwise LLVM would reorder the steps until the sums spill."""
        values = list(values)
        return self._code.pinned_together(values, "w") if self._dot.intrinsic else values
