"""The LSTM that Keras converts to: four gates, with no peepholes, projection or layer normalization."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays import movement
from qfuse.dialects.arrays.control import scan
from qfuse.dialects.hlo.scalars import logistic
from qfuse.dialects.linalg.builders import at
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.tfl import fixed_point, tables
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions.table import Definitions, require_rank
from qfuse.dialects.tfl.fixed_point import Multiplier, saturate
from qfuse.dialects.tfl.formats import FLOAT, INT8, INT16, INT32, Format, require
from qfuse.dialects.tfl.sums import contract
from qfuse.dialects.tfl.tensors import Held, elementwise

defines = Definitions()
Lstm = tfl.UnidirectionalSequenceLstmOp


class _Cell(NamedTuple):
    """Formulas of a step. Gates are given before their activations."""

    # (cell, input gate, forget gate, cell gate, *tables)
    next_cell: Callable[..., Scalar]
    # (cell, output gate, *tables)
    next_output: Callable[..., Scalar]
    tables: Sequence[ir.Array] = ()


def _float_cell(op: Lstm) -> _Cell:
    def next_cell(cell: Scalar, input: Scalar, forget: Scalar, candidate: Scalar) -> Scalar:
        cell = cell * logistic(forget) + logistic(input) * candidate.apply(math.TanhOp)
        return cell.clip(-op.cell_clip, op.cell_clip) if op.cell_clip > 0 else cell

    return _Cell(next_cell, lambda cell, gate: logistic(gate) * cell.apply(math.TanhOp))


@functools.cache
def _curves(micro: bool, cell_power: int) -> list[ir.Array]:
    """In Q0.15: the logistic function and tanh of a gate, which is in Q3.12, and tanh of the cell."""
    if micro:
        cell = (3 << (cell_power + 12), 0) if cell_power >= -12 else (3, -12 - cell_power)
        curves = tables.s_curve_16(False, 3, 0), tables.s_curve_16(True, 3, 0), tables.s_curve_16(True, *cell)
    else:
        steps = tables.steps(INT16)
        curves = (
            fixed_point.logistic(steps, 3, 15),
            *(fixed_point.tanh(steps, bits, 15) for bits in (3, 15 + cell_power)),
        )
    return [curve.astype(np.int16) for curve in curves]


def _integer_cell(op: Lstm, output: Format, cell: Format) -> _Cell:
    power = tables.power_of_two(cell.scale) or 0
    require(-15 <= power <= -9, "needs a cell state whose scale is a power of two from 2^-15 to 2^-9")
    require(0 < op.hidden_scale < np.inf and -128 <= op.hidden_zero_point < 128, "needs a quantized hidden value")
    bound = int(np.minimum(np.float32(op.cell_clip) / np.float32(cell.scale), 32767)) if op.cell_clip > 0 else 0
    if op.micro:
        to_cell, to_output, zero_point = 2**-30 / cell.scale, 2**-30 / output.scale, output.zero_point
    else:
        to_cell, to_output, zero_point = (
            2.0 ** (-30 - power),
            float(np.float32(2**-30 / op.hidden_scale)),
            op.hidden_zero_point,
        )

    def curve(table: Scalar, value: Scalar) -> Scalar:
        return at(table, value.to(ir.I32) + 2**15).to(ir.I32)

    def product(lhs: Scalar, rhs: Scalar, scale: float) -> Scalar:
        if op.micro:
            return Multiplier.of(scale)(lhs * rhs).clip(*INT16.limits)
        shifted: Scalar = fixed_point.shift_right((lhs * rhs).to(ir.I64), -round(np.log2(scale)))
        return shifted.to(ir.I16).to(ir.I32)

    def next_cell(cell: Scalar, input: Scalar, forget: Scalar, candidate: Scalar, *curves: Scalar) -> Scalar:
        kept = product(cell.to(ir.I32), curve(curves[0], forget), 2**-15)
        total = kept + product(curve(curves[0], input), curve(curves[1], candidate), to_cell)
        return total.clip(*((-bound, bound) if bound else INT16.limits)).to(ir.I16)

    def next_output(cell: Scalar, gate: Scalar, *curves: Scalar) -> Scalar:
        scaled = Multiplier.of(to_output)(curve(curves[0], gate) * curve(curves[2], cell))
        return (scaled + zero_point).clip(*INT8.limits).to(ir.I8)

    return _Cell(next_cell, next_output, _curves(op.micro, power))


def _gates(op: Lstm, x: Held, weights: Sequence[Held], bias: Held) -> tuple[Held, Multiplier | None]:
    """The sums of all four gates, side by side, and the multipliers that bring integer ones to Q3.12."""
    last, units = x.rank - 1, weights[0].shape[0]
    factors = (x, [*range(last), last + 1]), (movement.concatenate(weights, 0), [last, last + 1])
    sums = contract((*x.shape[:-1], 4 * units), *factors, bias)
    if x.format.is_float:
        return sums, None
    require(not any(weight.format.zero_point for weight in weights), "needs weights with zero point 0")
    real: type[Any] = np.float64 if op.micro else np.float32
    scales = np.array([weight.format.scale for weight in weights], real) * real(x.format.scale) * 2**12
    return sums, Multiplier.of(np.repeat(scales, units))


@defines(("float32", "int8"), Lstm)
def lstm(op: Lstm, out: Format, x: Held, *operands: Held) -> list[Held]:
    require(len(operands) == 14, "needs four input weights, four recurrent weights, four biases and two states")
    require_rank("input", x, 3)
    weights, recurrent, biases, (output, cell) = operands[:4], operands[4:8], operands[8:12], operands[12:]
    sums, state = (FLOAT, "float32") if x.format.is_float else (INT32, "int16")
    kinds = [x.format.kind] * 8 + [sums.kind] * 4 + [x.format.kind, state]
    require([each.format.kind for each in operands] == kinds, f"needs {x.format.kind} weights and a cell of {state}")
    x = x if op.time_major else x.transpose([1, 0, 2])
    (_, batch, depth), units = x.shape, biases[0].size
    shapes = [(units, depth)] * 4 + [(units, units)] * 4 + [(units,)] * 4 + [(batch, units)] * 2
    require(
        [each.shape for each in operands] == shapes,
        f"has operands that do not fit {units} cells and a batch of {batch}",
    )
    formulas = _float_cell(op) if x.format.is_float else _integer_cell(op, output.format, cell.format)

    def step(output: Held, cell: Held, from_input: Held) -> list[Held]:
        gates, multiplier = _gates(op, output, recurrent, output.beside(np.zeros(4 * units), sums))
        if multiplier is None:
            gates = elementwise(FLOAT, Scalar.__add__, from_input, gates)
        else:
            gates = gates.rescale(multiplier, INT16 if op.micro else INT32)
            gates = elementwise(
                INT16, lambda a, b: saturate(a.to(ir.I32) + b.to(ir.I32), 15).to(ir.I16), from_input, gates
            )
        *first, last = movement.split_evenly(gates, 4, 1)
        curves = [output.beside(table, INT16) for table in formulas.tables]
        cell = elementwise(cell.format, formulas.next_cell, cell, *first, reads=curves)
        output = elementwise(output.format, formulas.next_output, cell, last, reads=curves)
        return [output, cell, output]

    from_input, multiplier = _gates(op, x, weights, movement.concatenate(biases, 0))
    from_input = from_input if multiplier is None else from_input.rescale(multiplier, INT16)
    *states, outputs = scan([from_input], [output, cell], step)
    return [outputs if op.time_major else outputs.transpose([1, 0, 2]), *states]
