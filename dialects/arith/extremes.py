"""IEEE 754's maximum and minimum on arrays. NumPy's own give either zero when -0.0 meets 0.0."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qfuse import ir


@dataclass(frozen=True)
class Extreme:
    """Stands in for `ufunc`, on integers too. `zero` is the one that beats the other."""

    ufunc: np.ufunc
    zero: float

    def __call__(self, lhs: ir.Array, rhs: ir.Array) -> Any:
        result = self.ufunc(lhs, rhs)
        return self._settle(result, self._wins(lhs) | self._wins(rhs)) if result.dtype.kind == "f" else result

    def reduce(self, terms: ir.Array, axis: Any, keepdims: bool = False, **options: Any) -> Any:
        total = self.ufunc.reduce(terms, axis, keepdims=keepdims, **options)
        return self._settle(total, self._wins(terms).any(axis, keepdims=keepdims)) if total.dtype.kind == "f" else total

    def _wins(self, values: ir.Array) -> Any:
        return (values == 0) & (np.signbit(values) == np.signbit(self.zero))

    def _settle(self, result: ir.Array, won: ir.Array) -> ir.Array:
        return np.where(won & (result == 0), self.zero, result)


maximum, minimum = Extreme(np.maximum, 0.0), Extreme(np.minimum, -0.0)
