"""The least and the greatest value that an integer can take."""

from typing import NamedTuple

from qfuse import ir


class Range(NamedTuple):
    low: int
    high: int

    @staticmethod
    def of_type(type: ir.Type) -> "Range":
        return Range(*(type if isinstance(type, ir.IntegerType) else ir.I64).limits)

    @staticmethod
    def of_array(array: ir.Array) -> "Range":
        return Range(int(array.min()), int(array.max()))

    @property
    def peak(self) -> int:
        """The largest magnitude."""
        return max(-self.low, self.high)

    def plus(self, other: "Range") -> "Range":
        return Range(self.low + other.low, self.high + other.high)

    def minus(self, other: "Range") -> "Range":
        return Range(self.low - other.high, self.high - other.low)

    def within(self, limits: tuple[int, int]) -> bool:
        return limits[0] <= self.low and self.high <= limits[1]
