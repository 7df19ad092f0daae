"""Finds the tfl op for an operator of a .tflite file, and fills its attributes from the operator's options."""

from typing import Any

import tflite

from qfuse import ir
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.frontends.tflite.tensors import enum_name
from qfuse.tools.tblgen.source import camel_case

_ENUMS = {
    "fused_activation_function": tflite.ActivationFunctionType,
    "padding": tflite.Padding,
    "weights_format": tflite.FullyConnectedOptionsWeightsFormat,
}


def operator_name(code: tflite.OperatorCode) -> str:
    # Codes up to 127 may be stored in the older, narrower field alone.
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    if number == tflite.BuiltinOperator.CUSTOM:
        return f"the custom operator {(code.CustomCode() or b'').decode(errors='replace')!r}"
    return enum_name(tflite.BuiltinOperator, number)


def op_class(name: str) -> type[ir.Operation] | None:
    return tfl.DIALECT.ops.get(f"tfl.{name.lower()}")


def read_options(op: ir.Operation, operator: tflite.Operator) -> None:
    table, table_name = operator.BuiltinOptions(), enum_name(tflite.BuiltinOptions, operator.BuiltinOptionsType())
    options: Any = None
    if table and hasattr(tflite, table_name):
        options = getattr(tflite, table_name)()
        options.Init(table.Bytes, table.Pos)
    for name, kind in op.DEFINITION.attrs.items():
        field = getattr(options, camel_case(name), None)
        if field is None and (options or not kind.optional):
            raise op.error(f"has no option '{name}'")
        value = kind.default if field is None else enum_name(_ENUMS[name], field()) if kind.cases else field()
        if kind.cases and value not in kind.cases:
            raise op.error(f"does not support the {name.replace('_', ' ')} {value}")
        op.set_declared(name, value)
