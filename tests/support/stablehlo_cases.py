"""Turns StableHLO's own test programs, which check their results, into models with inputs and expected outputs."""

import itertools
import re
from typing import NamedTuple

import numpy as np

from qfuse import ir
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.hlo.expansions import sizing_operands
from qfuse.dialects.registry import DIALECTS

_TYPE = r"(?P<type>tensor<(?:[^<>]|<(?:[^<>]|<[^<>]*>)*>)*>)"
_TOLERANCE = r"(?:,\s*tolerance = (?P<bare>[\d.e-]+))?"
_WITH_VALUE = re.compile(
    rf'"?check\.expect_(?P<kind>\w+)_const"?\(?\s*(?P<actual>%[\w#]+)\)?,?\s*(?:<?{{value = )?'
    rf"(?P<value>dense<[^>]*>)\s*:\s*{_TYPE}"
    rf"(?:}}>?[^\n]*|{_TOLERANCE}(?:\s*{{tolerance = (?P<tolerance>[\d.e-]+)[^}}]*}})?)"
)
_WITH_OPERAND = re.compile(
    rf"check\.expect_(?P<kind>\w+) (?P<actual>%[\w#]+), (?P<expected>%[\w#]+){_TOLERANCE}"
    rf"(?:, max_ulp_difference = (?P<ulps>\d+))? : {_TYPE}[^\n]*"
)
_DEFAULT_TOLERANCE = 1e-4


class Case(NamedTuple):
    text: str
    inputs: list
    # For each pair of outputs, of which the second is the expected one, how far apart they may be.
    tolerances: list

    def check(self, outputs):
        for actual, expected, tolerance in zip(outputs[::2], outputs[1::2], self.tolerances, strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            if actual.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)
            else:
                np.testing.assert_array_equal(actual, expected)


def _checks_as_calls(text):
    numbers = itertools.count()

    def call(found):
        fields = found.groupdict()
        expected, type = fields.get("expected") or f"%expected_value{next(numbers)}", found["type"]
        tolerance = fields.get("tolerance") or found["bare"] or _DEFAULT_TOLERANCE * (found["kind"] != "eq")
        constant = f"{expected} = stablehlo.constant {found['value']} : {type}\n" if "value" in fields else ""
        limit = f"ulps = {fields['ulps']}" if fields.get("ulps") else f"tolerance = {float(tolerance):e}"
        operands = f"({found['actual']}, {expected}) {{{limit}}} : ({type}, {type})"
        return f"{constant}stablehlo.custom_call @check.eq{operands} -> ()"

    return _WITH_OPERAND.sub(call, _WITH_VALUE.sub(call, text))


def _is_check(op):
    return getattr(op, "call_target_name", None) == "check.eq"


def _tolerance(check):
    if ulps := check.attributes.get("ulps"):
        return ulps.value * float(np.spacing(check.operands[1].constant).max())
    return getattr(check.attributes.get("tolerance"), "value", _DEFAULT_TOLERANCE)


def _as_model(module, function):
    """Constants become inputs, so that the ops under test run and are not folded away."""
    block, inputs = function.body.block, []
    checks = [op for op in block if _is_check(op)]
    ir.Builder.before(block.terminator).add(func.ReturnOp([value for op in checks for value in op.operands]))
    block.terminator.erase()
    tolerances = list(map(_tolerance, checks))
    for op in checks:
        op.erase()
    for op in block:
        shaping = any(result in sizing_operands(user) for result in op.results for user in result.users)
        if op.has(ir.Trait.CONSTANT) and not shaping and op.results[0].type.element in _INPUT_TYPES:
            inputs.append(np.array(op.results[0].constant))
            op.replace_with([block.add_argument(op.results[0].type)])
    sides = (tuple(value.type for value in values) for values in (block.arguments, block.terminator.operands))
    function.function_type, function.res_attrs, function.sym_name = ir.FunctionType(*sides), None, "main"
    for other in module.regions[0].block:
        if other is not function and any(map(_is_check, other.walk())):
            other.erase()
    return Case(str(module), inputs, tolerances)


_INPUT_TYPES = [
    ir.I1,
    ir.F16,
    ir.F32,
    ir.F64,
    *(ir.IntegerType(8 << n, sign) for n in range(4) for sign in ("i", "ui")),
]


def cases_in(chunk):
    """A case for each function that checks something. Raises what reading the program raises."""
    module = ir.parse(_checks_as_calls(chunk), DIALECTS, allow_unregistered=True)
    ir.verify(module)
    for index, function in enumerate(module.regions[0].block):
        if any(map(_is_check, function.walk())) and not function.function_type.inputs:
            copy = module.clone()
            yield _as_model(copy, list(copy.regions[0].block)[index])
