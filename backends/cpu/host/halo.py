"""Generates `kernel.fill_halo`, which writes the padding around an image and leaves the image alone.

    # # # # # #     rows before: one run of stores
    # . . . . #     each row of the image: a short run on either side
    # . . . . #
    # # # # # #     rows after: one run of stores

A run that is shorter than a vector uses narrower stores.
"""

from collections.abc import Sequence

from qfuse.backends.cpu.codegen.function import Function, Index, Value
from qfuse.backends.cpu.targets import Target

# A run of more stores than this gets a loop.
_UNROLLED_STORES = 4


class HaloFiller:
    """Sizes and strides count elements of the fill value."""

    def __init__(
        self, code: Function, target: Target, fill: Value, sizes: Sequence[Index], strides: Sequence[int]
    ) -> None:
        self._code, self._fill, self._sizes, self._strides = code, fill, sizes, strides
        self._bytes = fill.bits // 8
        self._lanes = max(target.vector_bytes // self._bytes, 1)

    def emit(self, pointer: Value, low: Sequence[Index], high: Sequence[Index], axis: int = 0) -> None:
        size = self._sizes[axis]
        self._box(pointer, axis, low[axis])
        if any(amount != Index() for amount in (*low[axis + 1 :], *high[axis + 1 :])):
            interior = size - low[axis] - high[axis]
            self._code.loop(
                interior, lambda index, _: self.emit(self._at(pointer, axis, low[axis] + index), low, high, axis + 1)
            )
        self._box(self._at(pointer, axis, size - high[axis]), axis, high[axis])

    def _at(self, pointer: Value, axis: int, index: Index) -> Value:
        return self._code.offset(pointer, index * (self._strides[axis] * self._bytes))

    def _box(self, pointer: Value, axis: int, count: Index) -> None:
        """Fills `count` indices of an axis, and all of each later one."""
        if axis == len(self._sizes):
            self._run(pointer, 1)
            return
        run = 1
        for size, stride in zip(
            reversed([count, *self._sizes[axis + 1 :]]), reversed(self._strides[axis:]), strict=True
        ):
            run = run * size.constant if stride == run and not size.terms else -1
        if run >= 0:
            self._run(pointer, run)
        else:
            inner = self._sizes[axis + 1] if axis + 1 < len(self._sizes) else Index()
            self._code.loop(count, lambda index, _: self._box(self._at(pointer, axis, index), axis + 1, inner))

    def _run(self, pointer: Value, length: int) -> None:
        """Fills `length` adjacent elements with whole vectors. The last store overlaps the one before it."""
        if not length:
            return
        code, lanes = self._code, min(self._lanes, 1 << length.bit_length() - 1)
        vector, whole = code.splat(self._fill, lanes), (length - 1) // lanes

        def store(start: Index | int) -> None:
            code.store(vector, code.offset(pointer, start * self._bytes))

        if whole > _UNROLLED_STORES:
            code.loop(whole, lambda index, _: store(index * lanes))
        else:
            for index in range(whole):
                store(index * lanes)
        store(length - lanes)
