"""What the `mhlo` and `stablehlo` ops mean. An op that `expansions` defines by others runs as those."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arith import extremes
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.func.semantics import call as run_call
from qfuse.dialects.hlo import arrays, scalars, support
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo import stablehlo_ops_gen as stablehlo
from qfuse.dialects.hlo.attributes import integers, mnemonic, window_of
from qfuse.dialects.hlo.custom_calls import run_custom_call
from qfuse.dialects.hlo.expansions import as_call, expand_within, expansion_of, refine, sizing_operands
from qfuse.dialects.hlo.shapes import STRUCTURAL, is_elementwise, is_static
from qfuse.dialects.hlo.syntax import sole_combiner
from qfuse.dialects.semantics import Frame, Semantics
from qfuse.dialects.windows import windows

_UFUNCS: dict[type[ir.Operation], Any] = {
    mhlo.AddOp: np.add,
    mhlo.MultiplyOp: np.multiply,
    mhlo.MaximumOp: extremes.maximum,
    mhlo.MinimumOp: extremes.minimum,
    mhlo.AndOp: np.bitwise_and,
    mhlo.OrOp: np.bitwise_or,
}


def _run_expanded(frame: Frame, op: ir.Operation, operands: Sequence[ir.Array]) -> list[ir.Array]:
    """Runs a copy of the op that knows the shapes of these operands."""
    static = is_static(op)
    block = ir.Block(
        value.type if static else ir.TensorType(array.shape, ir.element_type(value.type))
        for value, array in zip(op.operands, operands, strict=True)
    )
    scratch, builder = mhlo.CaseOp.create(regions=[ir.Region(block)]), ir.Builder(block, None, op.location)
    inputs = list(block.arguments)
    for position in range(-len(sizing_operands(op)), 0):
        inputs[position] = Tensor.of(builder, operands[position], inputs[position].shaped.element).value
    types, regions = ir.types_of(op.results), [region.clone({}) for region in op.regions]
    copy = builder.add(op.create(inputs, types, op.attributes, regions))
    builder.add(mhlo.ReturnOp(copy.results))
    try:
        support.check(refine(copy))
        expand_within(block)
        return frame.run(block, operands)
    finally:
        # The copy's regions use values of the program.
        scratch.erase()


def _scalar_block(
    op: ir.Operation, inputs: Sequence[ir.Value], body: Callable[[list[Scalar]], list[Scalar]]
) -> ir.Block:
    block = ir.Block(ir.storage_type(value.shaped.element) for value in inputs)
    builder = ir.Builder(block, None, op.location)
    results = body([Scalar(builder, argument) for argument in block.arguments])
    builder.add(mhlo.ReturnOp([result.value for result in results]))
    return block


def _elementwise(frame: Frame, op: ir.Operation, *operands: ir.Array) -> list[ir.Array]:
    return frame.run(_scalar_block(op, op.operands, lambda inputs: [scalars.compute(op, inputs)]), operands)


def _fold(frame: Frame, op: ir.Operation, terms: Sequence[ir.Array], inits: Sequence[ir.Array]) -> list[Any]:
    """Combines, in order, along the dimensions that follow those of the result."""
    shape, combiner = op.results[0].shape, sole_combiner(op)
    if combiner and type(combiner) in _UFUNCS and not expansion_of(combiner):
        ufunc, axes = _UFUNCS[type(combiner)], tuple(range(len(shape), terms[0].ndim))
        wide = np.float64 if terms[0].dtype.kind == "f" else terms[0].dtype
        total = ufunc.reduce(terms[0], axes, dtype=wide, initial=inits[0].item())
        # Only a second look at the initial value orders its zero against the others.
        return [ufunc(total, inits[0]) if isinstance(ufunc, extremes.Extreme) else total]
    totals: list[Any] = [np.broadcast_to(init, shape) for init in inits]
    rows = [each.reshape(*shape, math.prod(each.shape[len(shape) :])) for each in terms]
    for index in range(rows[0].shape[-1]):
        totals = frame.run(op.regions[0].block, [*totals, *(each[..., index] for each in rows)])
    return [np.broadcast_to(total, shape) for total in totals]


def _reduce(frame: Frame, op: ir.Operation, *operands: ir.Array) -> list[Any]:
    count, axes = len(op.results), sorted(integers(op, "dimensions"))
    terms = [np.moveaxis(input, axes, range(-len(axes), 0)) for input in operands[:count]]
    return _fold(frame, op, terms, operands[count:])


def _reduce_window(frame: Frame, op: ir.Operation, *operands: ir.Array) -> list[Any]:
    inputs, inits = operands[: len(op.results)], operands[len(op.results) :]
    return _fold(frame, op, [windows(*pair, window_of(op)) for pair in zip(inputs, inits, strict=True)], inits)


def _while(frame: Frame, op: mhlo.WhileOp, *inits: ir.Array) -> list[ir.Array]:
    carried = list(inits)
    while frame.run(op.cond.block, carried)[0]:
        carried = frame.run(op.body.block, carried)
    return carried


def _case(frame: Frame, op: ir.Operation, index: ir.Array) -> list[ir.Array]:
    return frame.run(op.regions[int(index) if 0 <= index < len(op.regions) else -1].block, [])


def _composite(frame: Frame, op: mhlo.CompositeOp, *operands: ir.Array) -> list[ir.Array]:
    call = ir.Builder.before(op).add(as_call(op))
    try:
        call.verify()
        return run_call(frame, call, *operands)
    finally:
        call.erase()


def _tuple(op: ir.Operation, *items: ir.Array) -> ir.Array:
    return np.fromiter(items, object, len(items))


_WITH_FRAME: dict[str, Callable[..., Any]] = {
    "reduce": _reduce,
    "reduce_window": _reduce_window,
    "while": _while,
    "if": lambda frame, op, pred: frame.run(op.regions[0 if pred else 1].block, []),
    "case": _case,
    "composite": _composite,
}
_PLAIN: dict[str, Callable[..., Any]] = {
    "constant": lambda op: op.result.known,
    "iota": arrays.iota,
    "reshape": lambda op, operand: operand.reshape(op.result.shape) if op.operand.shape != op.result.shape else operand,
    "bitcast_convert": arrays.regroup_bits,
    "transpose": lambda op, operand: operand.transpose(integers(op, "permutation")),
    "broadcast_in_dim": arrays.broadcast_in_dim,
    "reverse": lambda op, operand: np.flip(operand, integers(op, "dimensions")),
    "concatenate": lambda op, *inputs: np.concatenate(inputs, op.dimension),
    "slice": arrays.slice_box,
    "pad": arrays.pad,
    "dynamic_slice": arrays.dynamic_slice,
    "dynamic_update_slice": arrays.dynamic_update_slice,
    "gather": arrays.gather,
    "dot_general": arrays.dot_general,
    "convolution": arrays.convolution,
    "optimization_barrier": lambda op, *operands: list(operands),
    "tuple": _tuple,
    "get_tuple_element": lambda op, items: items[op.index],
    "custom_call": run_custom_call,
}


def run(frame: Frame, op: ir.Operation, *operands: ir.Array) -> Any:
    if any(support.causes(op)):
        support.refuse(op)
    name = mnemonic(op)
    if name not in STRUCTURAL and (not is_static(op) or sizing_operands(op) or expansion_of(op)):
        return _run_expanded(frame, op, operands)
    if is_elementwise(op):
        return _elementwise(frame, op, *operands)
    return _WITH_FRAME[name](frame, op, *operands) if name in _WITH_FRAME else _PLAIN[name](op, *operands)


SEMANTICS = Semantics()
SEMANTICS.with_frame(*mhlo.DIALECT.ops.values(), *stablehlo.DIALECT.ops.values())(run)
