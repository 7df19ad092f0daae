"""Keeps the weights of a float product as narrow as they are stored, and widens each vector of them as it is loaded.

Weights of 4 bits lie eight in a word. A vector's first lanes take the lowest bits of its words, one word each, so
that it is one broadcast and two shifts.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from qfuse import ir
from qfuse.backends.cpu.codegen.dots import DotKernel
from qfuse.backends.cpu.codegen.function import Index, Value, constants
from qfuse.backends.cpu.codegen.memory import load_runs, runs_of
from qfuse.backends.cpu.planning.addresses import address_of, reduction_offsets
from qfuse.dialects.arith.intervals import Range
from qfuse.dialects.kernel.parts import Operand

# With shorter runs, the scales would take about as much room as wide weights.
_SHORTEST_RUN = 8
# Fewer weights than this stay in a cache even as float32.
_MANY_WEIGHTS = 2**15


class _Side(NamedTuple):
    """Zero points or scales, as [channel, run]."""

    values: ir.Array
    # How many steps of the reduction a run has.
    run: int


@np.errstate(over="ignore")
def as_halves(weights: ir.Array) -> ir.Array | None:
    """For many weights that 16 bits hold exactly, as where a frontend has widened them."""
    if weights.size < _MANY_WEIGHTS or (weights[0].astype(np.float16) != weights[0]).any():
        return None
    return halves if ((halves := weights.astype(np.float16)) == weights).all() else None


class Widening:
    """The weights of one kernel, with their zero points and scales, which are its *sides*.

    `stored` is [channel, input]. It is packed with `shift` subtracted, in `bits` bits each. For `run` steps at a time,
    no side changes.
    """

    def __init__(self, kernel: DotKernel, stored: ir.Array, inputs: ir.Array) -> None:
        """`inputs` has the input of each step."""
        self._kernel, self.stored, weight = kernel, stored, kernel.products.weight
        self._words = max(kernel.nest.target.lanes // 8, 1)
        zero, scale = (self._side(each, inputs) if each else None for each in (weight.zero, weight.scale))
        self.bits, self.shift = 8 * self.stored.itemsize, 0
        if self.stored.dtype.kind != "f":
            zero = self._centre(zero or _Side(np.zeros((len(self.stored), 1), np.float32), len(inputs)))
        self._sides = {name: side for name, side in (("fsub", zero), ("fmul", scale)) if side}
        self.run = math.gcd(len(inputs), *(side.run for side in self._sides.values()))
        self.dtype = self.stored.dtype if self.stored.dtype.kind == "f" else np.dtype(f"i{-(-self.bits // 8)}")
        # A channel's only scale multiplies its sums.
        self.scales_sums = scale is not None and scale.run == len(inputs)
        self._tables: dict[str, Value] = {}

    @staticmethod
    def of(kernel: DotKernel, offsets: ir.Array) -> "Widening | None":
        """None if the weights are better packed wide. `offsets` says where each input lies."""
        if kernel.dot.weight != ir.F32:
            return None
        products = kernel.products
        stored = products.stored_weights if products.weight.is_widened else as_halves(products.weights)
        if stored is None or (stored.dtype.kind == "f" and not kernel.nest.target.has_halves):
            return None
        widening = Widening(kernel, stored, np.argsort(offsets, kind="stable"))
        return widening if widening.run >= _SHORTEST_RUN else None

    def _side(self, operand: Operand, inputs: ir.Array) -> _Side:
        parts, address = self._kernel.nest.parts, address_of(operand)
        along, channels = reduction_offsets(address, parts)[inputs], np.arange(len(self.stored))
        run = math.gcd(len(along), *(np.flatnonzero(np.diff(along)) + 1).tolist())
        across = address.evaluate([channels * (loop == parts.parallel_loops - 1) for loop in range(len(parts.bounds))])
        places = np.add.outer(across + 0 * channels, along[:: max(run, _SHORTEST_RUN)])
        return _Side(np.asarray(operand.value.constant).ravel()[places], run)

    def _centre(self, zero: _Side) -> _Side | None:
        """Chooses the fewest signed bits, and gives what is left to subtract."""
        (low, high), has_nibbles = Range.of_array(self.stored), self._kernel.nest.target.block % (8 * self._words) == 0
        self.bits = next(bits for bits in (4, 8, 16)[not has_nibbles :] if high - low < 2**bits)
        half, first = 2 ** (self.bits - 1), float(zero.values.flat[0])
        if (zero.values == first).all() and first.is_integer() and high - half < first <= low + half:
            self.shift = int(first)
            return None
        self.shift = min(max(0, high - half + 1), low + half)
        return zero._replace(values=zero.values - np.float32(self.shift))

    def finish(self, packed: ir.Array) -> ir.Array:
        """Takes the stored values in their order, and gives their bytes. Places the sides too."""
        kernel = self._kernel
        self._tables = {
            name: kernel.nest.constant(kernel.by_block(side.values[..., None])) for name, side in self._sides.items()
        }
        if self.shift:
            packed -= np.array(self.shift).astype(packed.dtype)
        if self.bits != 4:
            return packed
        pairs, words = packed.view(np.uint8).reshape(-1, 4, 2, self._words), np.empty(packed.size // 2, np.uint8)
        for word, byte in np.ndindex(self._words, 4):
            words[4 * word + byte :: 4 * self._words] = pairs[:, byte, 0, word] & 15 | pairs[:, byte, 1, word] << 4
        return words

    @property
    def facts(self) -> tuple[object, ...]:
        return self.bits, *((name, side.run, self._tables[name]) for name, side in self._sides.items())

    def load(self, weights: Value, offsets: Sequence[int], side: Callable[[str], Value]) -> Value:
        """The real weights at these offsets, but for a scale that is left to the sums."""
        code = self._kernel.code
        loaded = (
            self._nibbles(weights, offsets)
            if self.bits == 4
            else self._kernel.load_stored(weights, offsets, self.dtype)
        )
        wide = (
            code.cast("fpext", loaded, "float")
            if self.dtype.kind == "f"
            else code.cast("sitofp", code.resize(loaded, "i32"), "float")
        )
        for name in self._sides:
            wide = wide if name == "fmul" and self.scales_sums else code.binary(name, wide, side(name))
        return wide

    def _nibbles(self, weights: Value, offsets: Sequence[int]) -> Value:
        code, words = self._kernel.code, self._words

        def read(word: int, count: int) -> Value:
            return code.load(code.offset(weights, 4 * word), "i32", count)

        own = [offset // (8 * words) * words + offset % words for offset in offsets]
        shifts = constants([28 - offset // words % 8 * 4 for offset in offsets], "i32")
        return code.binary("ashr", code.binary("shl", load_runs(code, read, own, runs_of(own, words)), shifts), 28)

    def side(self, name: str, block: Index, channels: Sequence[int], chunk: Index, steps: int) -> Value:
        """For the channels of a tile that starts at `block`, in a chunk of so many steps."""
        kernel, (values, run), size = self._kernel, self._sides[name], self._kernel.nest.target.block
        runs, lane_of = values.shape[1], np.argsort(np.ravel(kernel.orders)).tolist()
        start = kernel.code.offset(
            self._tables[name], (block * runs + (chunk // (run // steps) if runs > 1 else 0)) * (4 * size)
        )
        offsets = [channel // size * runs * size + lane_of[channel % size] for channel in channels]

        def read(offset: int, count: int) -> Value:
            # Read each time, it takes no register from the sums.
            return kernel.code.effect(
                f"load volatile <{count} x float>, {kernel.code.offset(start, 4 * offset)}, align 4", "float", count
            )

        return load_runs(kernel.code, read, offsets, runs_of(offsets, len(offsets)))
