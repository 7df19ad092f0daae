"""Computes free sizes from their unknowns in generated code, and checks the conditions on them."""

import functools
from collections.abc import Iterable, Mapping

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Function, Value, constant
from qfuse.ir.sizes import Atom, limits
from qfuse.ir.unknowns import Condition


class SizeEmitter:
    """`unknowns` are i64 values. Once the conditions have been checked, no size overflows."""

    def __init__(self, code: Function, unknowns: Mapping[str, Value]) -> None:
        self._code, self.unknowns = code, unknowns

    @staticmethod
    def loading(code: Function, pointer: Value, names: Iterable[str]) -> "SizeEmitter":
        """From an array that has an i64 for each name."""
        return SizeEmitter(
            code, {name: code.load(code.offset(pointer, 8 * at), "i64") for at, name in enumerate(names)}
        )

    def __call__(self, size: int) -> Value:
        if not isinstance(size, ir.FreeSize):
            return constant(size, "i64")
        terms = [
            self._combine("mul", [*map(self._atom, monomial), *[self(factor)] * (factor != 1)])
            for monomial, factor in size.terms.items()
        ]
        return self._combine("add", terms + [self(size.constant)] * bool(size.constant))

    def _combine(self, opcode: str, values: list[Value]) -> Value:
        return functools.reduce(functools.partial(self._code.binary, opcode), values)

    def _atom(self, atom: Atom) -> Value:
        if atom.kind == "unknown":
            return self.unknowns[atom.operands[0]]
        code, (first, second) = self._code, map(self, atom.operands)
        if atom.kind != "//":
            return code.overloaded(f"s{atom.kind}", first, second)
        # A divisor that is not positive has failed its condition, but must not trap before that is known.
        second = code.overloaded("smax", second, 1) if isinstance(atom.operands[1], ir.FreeSize) else second
        if limits(atom.operands[0])[0] >= 0:
            return code.binary("udiv", first, second)
        # Flipping the bits of a negative number before and after makes the quotient round down.
        sign = code.binary("ashr", first, 63)
        return code.binary("xor", code.binary("udiv", code.binary("xor", first, sign), second), sign)


class ConditionChecker(SizeEmitter):
    """For unknowns of any value: an overflow counts as a broken condition."""

    def broken(self, conditions: Iterable[Condition]) -> Value:
        code = self._code
        self._faults = [constant(0, "i1")]
        for size, low, high in conditions:
            ends = (("slt", low), ("sgt", high))
            value = self(size)
            self._faults += [code.binary(f"icmp {how}", value, end) for how, end in ends if end is not None]
        return functools.reduce(functools.partial(code.binary, "or"), dict.fromkeys(self._faults))

    def _combine(self, opcode: str, values: list[Value]) -> Value:
        def checked(first: Value, second: Value) -> Value:
            pair = self._code.pure(
                f"call {{i64, i1}} @llvm.s{opcode}.with.overflow.i64({first}, {second})", "{i64, i1}"
            )
            self._faults.append(self._code.pure(f"extractvalue {pair}, 1", "i1"))
            return self._code.pure(f"extractvalue {pair}, 0", "i64")

        return functools.reduce(checked, values)
