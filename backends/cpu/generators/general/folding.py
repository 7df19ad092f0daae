"""The form in which the terms of a row are combined."""

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Value
from qfuse.backends.cpu.codegen.scalars import ScalarEmitter
from qfuse.backends.cpu.targets import Target
from qfuse.dialects.arith import ops_gen as arith

_IDENTITIES: dict[object, float] = {arith.AddiOp: 0, arith.AddfOp: -0.0, arith.MuliOp: 1, arith.MulfOp: 1.0}
# How many float32 NaNs there are of each sign.
_NANS = 2**23 - 1


class Folding:
    """Terms `enter` the form, and the result of combining them `leave`s it. This one keeps them as they are."""

    def __init__(self, combiner: ir.Operation, scalars: ScalarEmitter) -> None:
        self._combiner, self._scalars, self._code = combiner, scalars, scalars.code
        # What changes no total. None where a term may as well be taken twice.
        self.identity = _IDENTITIES.get(type(combiner))

    def enter(self, term: Value) -> Value:
        return term

    def combine(self, first: Value, second: Value) -> Value:
        return self._scalars.emit(self._combiner, [first, second], first.lanes)

    def leave(self, total: Value) -> Value:
        return total


class _FloatsAsIntegers(Folding):
    """Finds the extreme of floats among integers of the same order.

    On x86, a float maximum that heeds NaN and the sign of zero is a long chain, and each step waits for the last.
    """

    def enter(self, term: Value) -> Value:
        return self._code.binary("add", self._flip_negatives(self._code.cast("bitcast", term, "i32")), self._turn)

    def combine(self, first: Value, second: Value) -> Value:
        return self._code.overloaded("smax" if self._is_maximum else "smin", first, second)

    def leave(self, total: Value) -> Value:
        return self._code.cast("bitcast", self._flip_negatives(self._code.binary("sub", total, self._turn)), "float")

    @property
    def _turn(self) -> int:
        """NaNs lie at both ends of the order. Adding this wraps those that would lose around to the other end."""
        return -_NANS if self._is_maximum else _NANS

    def _flip_negatives(self, bits: Value) -> Value:
        code = self._code
        return code.binary("xor", bits, code.binary("lshr", code.binary("ashr", bits, bits.bits - 1), 1))

    @property
    def _is_maximum(self) -> bool:
        return isinstance(self._combiner, arith.MaximumfOp)


def folding_for(combiner: ir.Operation, scalars: ScalarEmitter, target: Target) -> Folding:
    is_extreme = isinstance(combiner, arith.MaximumfOp | arith.MinimumfOp) and combiner.result.type == ir.F32
    return (_FloatsAsIntegers if is_extreme and target.architecture == "x86_64" else Folding)(combiner, scalars)
