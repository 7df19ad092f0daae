"""The conversions of f16 that LLVM calls where x86 has no instruction. A Python process has no library with them."""

import functools

from qfuse.backends.cpu.codegen.function import Function, Value, constant

_SIGN, _INFINITY, _NAN = 0x8000, 0x7C00, 0x7E00


@functools.cache
def half_conversions() -> str:
    return "\n".join([_widen(), _narrow("__truncsfhf2", "float"), _narrow("__truncdfhf2", "double")])


def _widen() -> str:
    code = Function()
    bits = code.resize(code.cast("bitcast", code.parameter("half"), "i16"), "i32", unsigned=True)
    magnitude = code.binary("and", bits, _SIGN - 1)
    moved = code.binary("shl", magnitude, 13)
    # The product corrects the exponent's bias, and normalizes a denormal.
    finite = code.cast("bitcast", code.binary("fmul", code.cast("bitcast", moved, "float"), 2.0**112), "i32")
    result = code.select(code.binary("icmp ult", magnitude, _INFINITY), finite, code.binary("or", moved, 0xFF << 23))
    sign = code.binary("shl", code.binary("and", bits, _SIGN), 16)
    code.statement(f"ret {code.cast('bitcast', code.binary('or', result, sign), 'float')}")
    return code.text("__extendhfsf2", "float")


def _narrow(name: str, element: str) -> str:
    code = Function()
    value = code.cast("fpext", code.parameter(element), "double")
    result = code.select(
        code.binary("fcmp uno", value, value), constant(_NAN, "i16"), _nearest(code, code.overloaded("fabs", value))
    )
    sign = code.binary("and", code.resize(code.binary("lshr", code.cast("bitcast", value, "i64"), 48), "i16"), _SIGN)
    code.statement(f"ret {code.cast('bitcast', code.binary('or', result, sign), 'half')}")
    return code.text(name, "half")


def _nearest(code: Function, magnitude: Value) -> Value:
    """The bits of the f16 nearest to a double that is not negative. A tie goes to the even one."""
    bits = code.cast("bitcast", magnitude, "i64")
    odd = code.binary("and", code.binary("lshr", bits, 42), 1)
    rounded = code.binary("add", code.binary("add", bits, odd), 2**41 - 1 - ((1023 - 15) << 52))
    normal = code.overloaded("umin", code.binary("lshr", rounded, 42), _INFINITY)
    # The last place of 2^28 is the least denormal, so the sum's low bits count those.
    denormal = code.cast("bitcast", code.binary("fadd", magnitude, 2.0**28), "i64")
    return code.resize(code.select(code.binary("fcmp olt", magnitude, 2.0**-14), denormal, normal), "i16")
