"""Defines the float intrinsics that LLVM would turn into calls of libm on a CPU that lacks their instructions."""

import re

from qfuse.backends.cpu.codegen.function import Function, Value, like

_INTRINSIC = re.compile(r"@llvm\.((maximum|minimum|maxnum|minnum|sqrt)\.(?:v(\d+))?f(\d+))\(")
# For each width: the type, and the bits of its fraction.
_FORMATS = {16: ("half", 10), 32: ("float", 23), 64: ("double", 52)}


def without_libm(text: str) -> str:
    definitions = []
    for name, kind, lanes, bits in sorted(set(_INTRINSIC.findall(text))):
        code, element = Function(), _FORMATS[int(bits)][0]
        operands = [Value(f"%p{index}", element, int(lanes or 0)) for index in range(1 if kind == "sqrt" else 2)]
        code.parameters = operands
        result = _square_root(code, *operands) if kind == "sqrt" else _extreme(code, kind, *operands)
        code.statement(f"ret {result}")
        definitions.append(code.text(name, result.type))
    return "\n".join([_INTRINSIC.sub(r"@\1(", text), *definitions])


def _bits(code: Function, value: Value) -> Value:
    return code.cast("bitcast", value, f"i{value.bits}")


def _extreme(code: Function, kind: str, lhs: Value, rhs: Value) -> Value:
    """Orders the bits as integers, which needs no helper and puts -0 below +0."""
    first, second = _bits(code, lhs), _bits(code, rhs)
    largest = 2 ** (lhs.bits - 1) - 1
    infinity = largest + 1 - 2 ** _FORMATS[lhs.bits][1]

    def rank(bits: Value) -> Value:
        return code.binary("xor", bits, code.binary("and", code.binary("ashr", bits, bits.bits - 1), largest))

    def is_nan(bits: Value) -> Value:
        return code.binary("icmp ugt", code.binary("and", bits, largest), infinity)

    wins = code.binary("icmp sgt" if kind.startswith("max") else "icmp slt", rank(first), rank(second))
    result = code.select(wins, first, second)
    for own, other in ((first, second), (second, first)):
        result = code.select(is_nan(own), other if kind.endswith("num") else own, result)
    return code.cast("bitcast", result, lhs.element)


def _square_root(code: Function, value: Value) -> Value:
    """Finds one bit of the root at a time, and one more to round by: a root is never exactly halfway."""
    fraction = _FORMATS[value.bits][1]
    bias, boost = 2 ** (value.bits - fraction - 2) - 1, 2.0 ** (fraction // 2 + 1)
    subnormal = code.binary("fcmp olt", value, 2.0 ** (1 - bias))
    bits = _bits(code, code.select(subnormal, code.binary("fmul", value, boost**2), value))
    exponent = code.binary("sub", code.binary("lshr", bits, fraction), bias)
    mantissa = code.binary("or", code.binary("and", bits, 2**fraction - 1), 2**fraction)
    mantissa = code.binary("shl", mantissa, code.binary("add", code.binary("and", exponent, 1), 1))

    def step(_: object, carried: list[Value]) -> list[Value]:
        rest, root, bit = carried
        trial = code.binary("add", code.binary("shl", root, 1), bit)
        fits = code.binary("icmp ule", trial, rest)
        rest = code.select(fits, code.binary("sub", rest, trial), rest)
        root = code.select(fits, code.binary("add", root, bit), root)
        return [code.binary("shl", rest, 1), root, code.binary("lshr", bit, 1)]

    _, root, _ = code.loop(fraction + 2, step, [mantissa, like(0, bits), like(2 ** (fraction + 1), bits)])
    # The root's leading bit adds one to the exponent.
    high = code.binary("shl", code.binary("add", code.binary("ashr", exponent, 1), bias - 1), fraction)
    rounded = code.binary("add", high, code.binary("lshr", code.binary("add", root, 1), 1))
    result = code.cast("bitcast", rounded, value.element)
    result = code.select(subnormal, code.binary("fmul", result, 1 / boost), result)
    result = code.select(code.binary("fcmp ogt", value, 0), result, like(float("nan"), value))
    own_root = code.binary("or", code.binary("fcmp oeq", value, 0), code.binary("fcmp oeq", value, float("inf")))
    return code.select(own_root, value, result)
