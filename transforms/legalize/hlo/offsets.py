"""The conditions and constants of the rules that merge two additions of integer constants into one."""

import numpy as np

from qfuse import ir
from qfuse.dialects.hlo.trace import repeated, repeated_constant


def are_integer_constants(*values: ir.Value) -> bool:
    return all(each.shaped.element in (ir.I32, ir.I64) and repeated_constant(each) is not None for each in values)


def total(first: ir.Value, first_sign: int, second: ir.Value, second_sign: int) -> ir.Array:
    a, b = np.asarray(repeated_constant(first)), np.asarray(repeated_constant(second))
    return np.asarray(np.add(a * first_sign, b * second_sign))


def is_zero(array: ir.Array) -> bool:
    return not array.any()


def constant_like(builder: ir.Builder, array: ir.Array, like: ir.Value) -> ir.Value:
    return repeated(builder, array, like.shape, like.shaped.element).value
