"""Finds what has weights in a float function: products with a constant, and tables that rows are looked up in."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from qfuse import ir
from qfuse.backends.interpreter.evaluator import Evaluator, can_evaluate
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import ConvDimensions, DotDimensions, integers
from qfuse.dialects.hlo.shapes import is_elementwise
from qfuse.dialects.linalg import ops_gen as linalg

Constants = dict[ir.Value, ir.Array]


@dataclass(frozen=True, eq=False)
class Layer:
    """A product, with the constant factors and terms that follow it, such as a batch norm. They end in `result`.

    `weights` is [taps, channels of a group, groups, outputs of a group], and `bias` has an element for each output.
    """

    op: ir.Operation
    result: ir.Value
    weights: ir.Array
    bias: ir.Array
    # The axes of the op's own weights: the spatial ones, the channels' and the outputs'.
    order: tuple[int, ...]
    input_axis: int
    output_axis: int

    @property
    def input(self) -> ir.Value:
        return self.op.operands[0]

    @property
    def is_dense(self) -> bool:
        """Whether each row of its input gives one of its result."""
        return not isinstance(self.op, mhlo.ConvolutionOp) and self.input_axis == len(self.input.shape) - 1

    @property
    def rows_for_a_row(self) -> float:
        """How many rows of its result there are for one of its input."""
        return 1 / math.prod(integers(self.op, "window_strides"))

    def by_channel(self, numbers: ir.Array) -> ir.Array:
        """A number for each channel of the input, to broadcast against the weights."""
        return numbers.reshape(self.weights.shape[2], -1).T[..., None]

    def response(self, channels: ir.Array, weights: ir.Array) -> ir.Array:
        """What other weights give for an input that has these channels everywhere, padding aside."""
        over_taps = weights.sum(0) if len(weights) > 1 else weights[0]
        sums = np.einsum("cg,cgo->go", self.by_channel(channels)[..., 0], over_taps)
        return np.asarray(sums.ravel() / math.prod(integers(self.op, "lhs_dilation")), np.float32)

    def in_own_layout(self, weights: ir.Array) -> ir.Array:
        """Its size along the channels may be that of a count of blocks."""
        *spatial, _, outputs = (self.op.operands[1].shape[axis] for axis in self.order)
        return weights.reshape(*spatial, -1, outputs).transpose(np.argsort(self.order))


@dataclass(frozen=True, eq=False)
class Table:
    constant: ir.Value
    result: ir.Value
    weights: ir.Array

    def serves(self, layer: Layer) -> bool:
        """Whether each of its rows is also the weights of an output of the layer."""
        is_matrix = layer.is_dense and layer.weights.shape == (1, self.weights.shape[1], 1, len(self.weights))
        return is_matrix and np.array_equal(layer.weights[0, :, 0].T, self.weights)


def constants_of(block: ir.Block) -> Constants:
    """The contents of each value that no input affects, with size 1 along the axes where they only repeat."""
    found: Constants = {}
    for op in block:
        if len(op.results) != 1 or op.regions or not op.name.startswith("mhlo.") or not can_evaluate(op):
            continue
        (result,), operands = op.results, [found[value] for value in op.operands if value in found]
        if result.constant is not None:
            found[result] = ir.compact(result.constant)
        elif not operands or len(operands) < len(op.operands):
            continue
        elif isinstance(op, mhlo.BroadcastInDimOp):
            axes = integers(op, "broadcast_dimensions")
            new = [axis for axis in range(len(result.shape)) if axis not in axes]
            found[result] = np.expand_dims(operands[0].transpose(np.argsort(axes)), new)
        elif is_elementwise(op):
            (found[result],) = Evaluator().apply(op, operands)
        elif all(value.shaped.is_fixed for value in (result, *op.operands)):
            whole = [np.broadcast_to(found[value], value.shape) for value in op.operands]
            (found[result],) = Evaluator().apply(op, whole)
    return found


def layer_or_reason(op: ir.Operation, constants: Constants, can_edit: Callable[[Layer], bool]) -> Layer | str:
    x, weights = op.operands
    if weights not in constants or x in constants:
        return "its second operand is no constant" if x in constants else "neither operand is a constant"
    if any(ir.element_type(value.type) != ir.F32 for value in (x, weights, *op.results)):
        return "it does not compute in float32"
    if isinstance(op, mhlo.ConvolutionOp):
        layout, groups, is_plain = ConvDimensions.of(op), op.feature_group_count, op.batch_group_count == 1
        order, input_axis, output_axis = layout.kernel, layout.input[-1], layout.output[-1]
    else:
        numbers, groups = DotDimensions.of(op), 1
        batching, free, summed = numbers.split(1, len(weights.shape))
        is_plain, order = (len(batching), len(free), len(summed)) == (0, 1, 1), (*summed, *free)
        input_axis, output_axis = max(numbers.lhs_contracting_dimensions, default=0), len(op.results[0].shape) - 1
    if not is_plain or not weights.shaped.is_fixed or not weights.shaped.size:
        return "its weights are not one set for each output channel"
    if not np.isfinite(constants[weights]).all():
        return "its weights are not finite"
    array = np.broadcast_to(constants[weights], weights.shape).transpose(order)
    channels, outputs = array.shape[-2:]
    array = array.reshape(-1, channels, groups, outputs // groups)
    layer = Layer(op, op.results[0], array, np.zeros(outputs, np.float32), order, input_axis, output_axis)
    editable = [each for each in _extended(layer, constants) if can_edit(each)]
    why_not = "it is part of a larger operator, or has a bias that is not a constant for each channel"
    return editable[-1] if editable else why_not


def _extended(layer: Layer, constants: Constants) -> Iterator[Layer]:
    """The layer, and then the same with one more of the ops after it, as long as they scale or shift its channels."""
    while True:
        yield layer
        if len(layer.result.uses) != 1:
            return
        ((op, position),) = layer.result.uses
        kinds = (mhlo.AddOp, mhlo.MultiplyOp, *[mhlo.SubtractOp] * (position == 0))
        other = constants.get(op.operands[1 - position]) if isinstance(op, kinds) else None
        if other is None or other.size != other.shape[layer.output_axis] or not np.isfinite(other).all():
            return
        numbers = np.broadcast_to(other.ravel(), layer.bias.shape)
        (bias,) = Evaluator().apply(op, [layer.bias, numbers])
        layer = replace(layer, result=op.results[0], bias=bias)
        if isinstance(op, mhlo.MultiplyOp):
            layer = replace(layer, weights=layer.weights * numbers.reshape(layer.weights.shape[2:]))


def tables_of(block: ir.Block, constants: Constants) -> Iterator[Table]:
    """A lookup that checks its indices is a `linalg.generic`, whose body reads the table."""
    for op in block:
        if isinstance(op, mhlo.GatherOp | linalg.GenericOp) and len(op.results) == 1:
            read = [each.operands[0] for each in op.walk() if each.name in ("mhlo.gather", "tensor.extract")]
            if len(read) != 1 or (array := constants.get(read[0])) is None or array.shape != read[0].shape:
                continue
            if array.dtype.kind == "f" and array.ndim == 2 and op.results[0].shape[-1:] == array.shape[1:]:
                yield Table(read[0], op.results[0], array.astype(np.float32, copy=False))


def along(numbers: ir.Array, axis: int, value: ir.Value) -> ir.Array:
    """A number for each index along an axis of the value, to broadcast against it."""
    return numbers.reshape(-1, *[1] * (len(value.shape) - 1 - axis))
