"""The primitives of the tfl definitions as IR: TOSA where it has them exactly, and linalg elsewhere."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from qfuse import ir
from qfuse.backends.interpreter.evaluator import Evaluator
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.linalg.builders import Indexed, broadcast, elementwise, generic, reduce
from qfuse.dialects.picked import Picked
from qfuse.dialects.scf.builders import for_loop
from qfuse.dialects.shaped import Slice
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import empty
from qfuse.dialects.tfl.fixed_point import Multiplier
from qfuse.dialects.tfl.tensors import Factor, Fold, Formula, Step, Tensor, neutral
from qfuse.dialects.tosa import builders
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.dialects.windows import Window
from qfuse.transforms.common.constants import is_worth_folding
from qfuse.transforms.legalize.windows import pad_image, pixel, pool

# A maximum or a minimum passes over NaN.
_FOLDS: dict[Fold, Callable[[Scalar, Scalar], Scalar]] = {
    "sum": operator.add,
    "product": operator.mul,
    "max": lambda total, term: total.apply(arith.MaxnumfOp, term) if total.is_float else total.maximum(term),
    "min": lambda total, term: total.apply(arith.MinnumfOp, term) if total.is_float else total.minimum(term),
}


def _padding(window: Window) -> tuple[int, ...]:
    return window.before[0], window.after[0], window.before[1], window.after[1]


class Emitter:
    """The engine whose contents are SSA values. Constants are rearranged at once, so that weights stay constants."""

    def __init__(self, builder: ir.Builder) -> None:
        self._builder = builder

    def constant(self, type: ir.TensorType, array: ir.Array) -> ir.Value:
        return builders.constant(self._builder, array, type.element)

    def _vector(self, number: float, element: ir.Type) -> ir.Value:
        return builders.constant(self._builder, [number], element)

    def reshape(self, type: ir.TensorType, x: Tensor) -> ir.Value:
        return builders.reshape(self._builder, x.content, type.shape)

    def transpose(self, type: ir.TensorType, x: Tensor, order: Sequence[int]) -> ir.Value:
        if x.content.constant is not None:
            return self.constant(type, np.ascontiguousarray(x.content.constant.transpose(order)))
        return self._builder.value(tosa.TransposeOp(x.content, type, perms=tuple(order)))

    def slice(self, type: ir.TensorType, x: Tensor, ranges: Sequence[Picked]) -> ir.Value:
        if x.content.constant is not None and not ir.has_free_sizes(ranges):
            return self.constant(type, x.content.constant[np.ix_(*(part.indices for part in ranges))])
        if all(part.step == 1 for part in ranges):
            return builders.apply(self._builder, tosa.SliceOp, x.content, [part.start for part in ranges], type.shape)
        rising = (part.forward for part in ranges)
        box = x.slice({axis: Picked.between(part.start, part.last + 1) for axis, part in enumerate(rising)})
        loops = ir.dims(type.rank)
        starts = [size - 1 if part.step < 0 else 0 for size, part in zip(box.shape, ranges, strict=True)]
        source = (
            box.content,
            [loop * part.step + start for loop, part, start in zip(loops, ranges, starts, strict=True)],
        )
        result = empty(self._builder, type.shape, type.element), loops
        return generic(self._builder, [source], result, lambda value, _: value, type.rank)

    def pad(self, type: ir.TensorType, x: Tensor, amounts: Sequence[Sequence[int]], fill: float) -> ir.Value:
        if x.content.constant is not None and type.is_fixed and is_worth_folding([type], [x.content.constant]):
            return self.constant(type, np.pad(x.content.constant, np.array(amounts), constant_values=fill))
        flat = [amount for pair in amounts for amount in pair]
        return builders.apply(self._builder, tosa.PadOp, x.content, flat, self._vector(fill, type.element))

    def concatenate(self, type: ir.TensorType, parts: Sequence[Tensor], axis: int) -> ir.Value:
        known = {part.content: array for part in parts if (array := part.content.constant) is not None}
        if all(part.content in known for part in parts) and is_worth_folding([type], list(known.values())):
            return self.constant(type, np.concatenate([known[part.content] for part in parts], axis))
        return self._builder.value(tosa.ConcatOp([part.content for part in parts], type, axis=axis))

    def map(
        self, type: ir.TensorType, formula: Formula, operands: Sequence[Tensor], reads: Sequence[Tensor]
    ) -> ir.Value:
        def body(*elements: Scalar) -> Scalar:
            return formula(*elements[:-1], *(Scalar(elements[-1].builder, x.content) for x in reads))

        inputs = [broadcast(operand.content, type.shape) for operand in operands]
        result = empty(self._builder, type.shape, type.element), ir.dims(type.rank)
        mapped = generic(self._builder, inputs, result, body, type.rank)
        return self._tabulated(mapped) or mapped

    def _tabulated(self, mapped: ir.Value) -> ir.Value | None:
        """What depends on nothing but positions, and on no free size, is worked out now."""
        op = mapped.owner
        assert isinstance(op, linalg.GenericOp)
        if len(op.inputs) != 1 or op.body.block.arguments[0].uses or not mapped.shaped.is_fixed:
            return None
        if any(ir.has_free_sizes(value.known) for inner in op.body.block for value in inner.results):
            return None
        (array,) = Evaluator().apply(op, [np.zeros(value.shape, value.type.dtype) for value in op.operands])
        return self.constant(mapped.shaped, array)  # type: ignore[arg-type]

    def fold(
        self,
        type: ir.TensorType,
        fold: Fold,
        axes: Sequence[int],
        term: Formula,
        operands: Sequence[Tensor],
        reads: Sequence[Tensor],
    ) -> ir.Value:
        def body(*elements: Scalar) -> Scalar:
            total = elements[-1]
            return _FOLDS[fold](total, term(*elements[:-1], *(Scalar(total.builder, x.content) for x in reads)))

        if not axes:
            return self.map(type, term, operands, reads)
        values, start = [operand.content for operand in operands], neutral(fold, type.element)
        return reduce(self._builder, values, axes, start, type.element, body, type.rank == operands[0].rank)

    def _fit(self, x: Tensor, window: Window) -> tuple[ir.Value, Window]:
        """TOSA needs the last window to end at the padded image's edge, so rows and columns past it are cut off."""
        ends = [
            (count - 1) * stride + span - before
            for count, stride, span, before in zip(
                window.output_size(x.shape), window.stride, window.span, window.before, strict=True
            )
        ]
        if any(end < 1 for end in ends):
            padded = x.pad(dict(enumerate(zip(window.before, window.after, strict=True), 1)))
            return self._fit(padded, window._replace(before=(0, 0), after=(0, 0)))
        x = x.slice({axis: Picked(0, ir.minimum(end, x.shape[axis])) for axis, end in enumerate(ends, 1)})
        return x.content, window._replace(after=[end - size for end, size in zip(ends, x.shape[1:3], strict=True)])

    def pool(self, type: ir.TensorType, fold: Fold, x: Tensor, window: Window) -> ir.Value:
        if fold == "max" and not x.format.is_float:
            image, window = self._fit(x, window)
            geometry = dict(kernel=tuple(window.size), stride=tuple(window.stride), pad=_padding(window))
            return builders.apply(self._builder, tosa.MaxPool2dOp, image, element=None, **geometry)

        def body(value: Scalar, total: Scalar) -> Scalar:
            return _FOLDS[fold](total, value.to(type.element))

        return pool(self._builder, x.content, window, neutral(fold, type.element), type.element, body)

    def convolve(
        self, type: ir.TensorType, x: Tensor, filter: Tensor, bias: Tensor, window: Window, depthwise: bool
    ) -> ir.Value:
        if x.format.held == ir.I16 or filter.shape[3] != x.shape[3]:
            return self._convolve_in_linalg(type, x, filter, bias, window, depthwise)
        image, window = self._fit(x, window)
        return self._builder.value(
            (tosa.DepthwiseConv2dOp if depthwise else tosa.Conv2dOp)(
                image,
                filter.reshape(*filter.shape[1:], 1).content if depthwise else filter.content,
                bias.content,
                self._vector(x.format.zero_point, x.format.held),
                self._vector(filter.format.zero_point, filter.format.held),
                type,
                pad=_padding(window),
                stride=tuple(window.stride),
                dilation=tuple(window.dilation),
                acc_type=type.element,
            )
        )

    def _convolve_in_linalg(
        self, type: ir.TensorType, x: Tensor, filter: Tensor, bias: Tensor, window: Window, depthwise: bool
    ) -> ir.Value:
        """TOSA has no groups, and sums int16 in 48 bits, where LiteRT has 32 or 64."""
        batch, row, column, channel, *taps = ir.dims(6 if depthwise else 7)
        source, (channels, *_, depth) = channel if depthwise else taps[2], filter.shape
        if depth != x.shape[3]:
            source += channel // (channels * depth // x.shape[3]) * depth
        image = batch, *pixel(window, (row, column), taps), source
        weights: Sequence[ir.AffineExpr | int] = (0, *taps, channel) if depthwise else (channel, *taps)
        padded = pad_image(self._builder, x.content, window, x.format.zero_point)
        factors: list[Indexed] = [(padded, image), (filter.content, weights)]
        return self._sum_products(type, factors, [x, filter], bias, 4 + len(taps))

    def contract(self, type: ir.TensorType, lhs: Factor, rhs: Factor, bias: Tensor) -> ir.Value:
        loops = ir.dims(type.rank + 1)

        def indexed(x: Tensor, axes: Sequence[int]) -> Indexed:
            sizes = zip(axes, x.shape, strict=True)
            return x.content, [
                loops[axis] if axis == type.rank or size != 1 or type.shape[axis] == 1 else 0 for axis, size in sizes
            ]

        return self._sum_products(type, [indexed(*lhs), indexed(*rhs)], [lhs[0], rhs[0]], bias, len(loops))

    def _sum_products(
        self, type: ir.TensorType, factors: Sequence[Indexed], sources: Sequence[Tensor], bias: Tensor, loops: int
    ) -> ir.Value:
        def centred(value: Scalar, source: Tensor) -> Scalar:
            value = value.to(type.element)
            return value - source.format.zero_point if source.format.zero_point else value

        def body(lhs: Scalar, rhs: Scalar, total: Scalar) -> Scalar:
            return total + centred(lhs, sources[0]) * centred(rhs, sources[1])

        start = elementwise(self._builder, [bias.content], type.element, lambda value: value, type.shape)
        return generic(self._builder, factors, (start, ir.dims(type.rank)), body, loops)

    def rescale(
        self, type: ir.TensorType, sums: Tensor, multiplier: Multiplier, zero_point: int, limits: tuple[int, int]
    ) -> ir.Value:
        """LiteRT's double rounding is TOSA's, once a positive exponent has been applied as a shift."""
        builder, value, element = self._builder, sums.content, type.element
        if multiplier.left_shift.any():
            amounts = multiplier.left_shift.reshape((1,) * (type.rank - 1) + (-1,) * bool(type.rank))
            value = builders.apply(builder, tosa.LogicalLeftShiftOp, value, builders.constant(builder, amounts, ir.I32))
        value = builder.value(
            tosa.RescaleOp(
                value,
                builders.constant(builder, multiplier.significand, ir.I32),
                builders.constant(builder, 31 + multiplier.right_shift, ir.I8),
                self._vector(0, ir.I32),
                self._vector(zero_point, element),
                type,
                scale32=True,
                rounding_mode="DOUBLE_ROUND",
                per_channel=len(multiplier.significand) > 1,
                input_unsigned=False,
                output_unsigned=False,
            )
        )
        if limits == (neutral("max", element), neutral("min", element)):
            return value
        low, high = (ir.IntegerAttr(limit, element) for limit in limits)
        return builder.value(tosa.ClampOp(value, type, min_val=low, max_val=high))

    def scan(self, type: ir.TensorType, step: Step, rows: Tensor, carried: Sequence[Tensor]) -> Sequence[ir.Value]:
        outer = self._builder
        if type.shape[0] == 1:
            row, carried = step(rows.reshape(*rows.shape[1:]), *carried)
            return [row.reshape(*type.shape).content, *(each.content for each in carried)]

        def body(builder: ir.Builder, counter: ir.Value, stacked: ir.Value, *values: ir.Value) -> list[ir.Value]:
            def box(shape: Sequence[int]) -> Slice:
                return Slice([counter] + [0] * (len(shape) - 1), [1, *shape[1:]], [1] * len(shape))

            self._builder, row_type = builder, ir.TensorType((1, *rows.shape[1:]), rows.format.held)
            taken = tensor.ExtractSliceOp(rows.content, result_type=row_type, **box(rows.shape).arguments())
            given = Tensor(row_type.shape, rows.format, self, builder.value(taken)).reshape(*rows.shape[1:])
            row, following = step(given, *(replace(x, content=new) for x, new in zip(carried, values, strict=True)))
            put = tensor.InsertSliceOp(row.reshape(1, *row.shape).content, stacked, **box(type.shape).arguments())
            return [builder.value(put), *(each.content for each in following)]

        inits = [empty(outer, type.shape, type.element), *(each.content for each in carried)]
        results = for_loop(outer, 0, type.shape[0], 1, inits, body)
        self._builder = outer
        return results
