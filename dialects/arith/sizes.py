"""What integer arith ops give on free sizes. A truth value is a size too, which is 0 or 1."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.ir.sizes import limits, names_in


def _at_least(first: int, second: int) -> int:
    return ir.maximum(ir.minimum(first - second + 1, 1), 0)


def _differs(first: int, second: int) -> int:
    return ir.minimum(abs(first - second), 1)


def _quotient(dividend: int, divisor: int) -> int:
    """Rounded toward zero."""
    signs = [1 if size >= 0 else -1 for size in (dividend, divisor)]
    return signs[0] * dividend // (signs[1] * divisor) * signs[0] * signs[1] if divisor else 0


_COMPARISONS: dict[str, Callable[[int, int], int]] = {
    "eq": lambda a, b: 1 - _differs(a, b),
    "ne": _differs,
    "sge": _at_least,
    "sle": lambda a, b: _at_least(b, a),
    "sgt": lambda a, b: _at_least(a, b + 1),
    "slt": lambda a, b: _at_least(b, a + 1),
}
_ON_INTEGERS: dict[str, Callable[..., int]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "divsi": _quotient,
    "floordivsi": lambda a, b: a // b if b else 0,
    "ceildivsi": lambda a, b: -(-a // b) if b else 0,
    "remsi": lambda a, b: a - _quotient(a, b) * b,
    "minsi": ir.minimum,
    "maxsi": ir.maximum,
    "select": lambda chosen, a, b: b + chosen * (a - b),
    **dict.fromkeys(("extsi", "trunci", "index_cast"), lambda a: a),
}
_ON_TRUTHS: dict[str, Callable[..., int]] = {
    "andi": ir.minimum,
    "ori": ir.maximum,
    "xori": _differs,
    "extui": lambda a: a,
    "select": _ON_INTEGERS["select"],
}


def on_free_sizes(op: Any, operands: list[ir.Array]) -> ir.Array:
    """The result of a scalar op, element by element. It must fit its type, which becomes a condition."""
    name, given, type = op.name.partition(".")[2], ir.element_type(op.operands[-1].type), op.results[0].type
    table = _ON_TRUTHS if given == ir.I1 else _ON_INTEGERS
    function = _COMPARISONS.get(op.predicate) if name == "cmpi" and given != ir.I1 else table.get(name)
    names = names_in(*(size for array in operands for size in array.flat))
    if function is None or not op.name.startswith("arith.") or isinstance(given, ir.FloatType):
        raise ir.NeedsFixedSize(f"'{op.name}' needs numbers in place of free sizes", names, op.location)
    each = np.frompyfunc(lambda *sizes: function(*map(ir.integer, sizes)), len(operands), 1)
    result = np.asarray(each(*operands), object)
    low, high = getattr(ir.element_type(type), "limits", ir.I64.limits)
    for size in result.flat:
        wraps = name == "trunci" and high < 2**31 - 1 and limits(size)[1] > high
        if wraps or not (ir.at_most(low, size) and ir.at_most(size, high)):
            raise ir.NeedsFixedSize(f"'{op.name}' overflows", names, op.location)
    return result
