"""Cuts each epilogue at its 8-bit values, and replaces each piece with the cheapest form that is proven equal.

A piece that reads only one or two 8-bit values becomes a linear sum, or a table. One that scales a wide integer
becomes `kernel.bits_scale`, or else `kernel.float_scale`, or on other CPUs the high half of an integer product.
Any other keeps its literal arithmetic.
"""

import functools
from collections.abc import Callable

import numpy as np

from qfuse import ir
from qfuse.backends.interpreter.evaluator import Evaluator
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.arith.intervals import Range
from qfuse.dialects.arith.trace import Scalar, constant, constant_tensor
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.parts import KernelParts, kernels_in
from qfuse.dialects.kernel.rounding import rounds_to_nearest
from qfuse.dialects.linalg.structure import Reduction
from qfuse.dialects.math import ops_gen as math
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.transforms.analysis.clamps import as_clamp, as_stored
from qfuse.transforms.analysis.products import accumulator_range
from qfuse.transforms.analysis.ranges import Ranges, constant_extremes
from qfuse.transforms.rescale.epilogue import integer_forms
from qfuse.transforms.rescale.epilogue.float_fits import fit_bits_scale, fit_float_scale, fit_short_scale
from qfuse.transforms.rescale.epilogue.idealized import unclamped
from qfuse.transforms.rescale.epilogue.linear_sum import fit_linear_sum
from qfuse.transforms.rescale.epilogue.step_function import Chain, StepFunction

# Makes a value of the epilogue from a column with a row for each of a step function's.
_Parameter = Callable[[ir.Array, ir.Type], Scalar]
_Form = Callable[[StepFunction, Scalar, _Parameter], Scalar | None]


def simplify_epilogues(function: ir.Operation, float_scale: bool, integer_scale: int, float64: bool) -> None:
    # Floats computed between kernels could be moved into a stretch of code that rounds down.
    between = (op for op in function.walk() if not isinstance(op.parent_op, kernel.FusedOp))
    float_scale = float_scale and not any(map(rounds_to_nearest, between))
    for op in kernels_in(function):
        _Epilogue(KernelParts(op)).simplify(float_scale, integer_scale, float64)
    ir.erase_dead_ops(function)


def _is_byte(value: ir.Value) -> bool:
    return value.type == ir.I8 and value.constant is None


def _in_floats(function: StepFunction, x: Scalar, parameter: _Parameter) -> Scalar | None:
    def number(fit: ir.Array, column: int) -> Scalar:
        return parameter(fit[:, column], ir.F32)

    def offset(fit: ir.Array, zero: Scalar | int) -> Scalar:
        return number(fit, 2) if (fit[:, 2] == fit[:, 3]).all() else (x < zero).select(number(fit, 3), number(fit, 2))

    if (fit := function.fit(fit_bits_scale)) is not None:
        x += (shift := parameter(fit[:, 0], ir.I32))
        scaled = x.apply(kernel.BitsScaleOp, number(fit, 1), offset(fit, shift))
    elif (fit := function.fit(fit_short_scale)) is not None or (fit := function.fit(fit_float_scale)) is not None:
        scaled = x.apply(kernel.FloatScaleOp, number(fit, 0), number(fit, 1), offset(fit, 0))
    else:
        return None
    return scaled.clip(*function.limits) + function.zero_point


def _in_integers(dropped: int, function: StepFunction, x: Scalar, parameter: _Parameter) -> Scalar | None:
    """Best with one shift for all channels, which is then part of an instruction."""
    common = int(integer_forms.shifts_for(function.slope, dropped).min())
    search = functools.partial(integer_forms.fit_high_product, dropped=dropped)
    fit = function.fit(functools.partial(search, most_shift=common))
    if fit is None and (fit := function.fit(search)) is None:
        return None
    fit[:, 2] += function.zero_point << fit[:, 3]
    move, multiplier, offset, shift = (parameter(column, ir.I32) for column in fit.T)
    high = x.emit(kernel.HighProductOp((x + move).value, multiplier.value, dropped=dropped))
    return (high + offset >> shift).clip(*(limit + function.zero_point for limit in function.limits))


class _Epilogue:
    def __init__(self, parts: KernelParts) -> None:
        self._parts, self._block = parts, parts.op.epilogue.block
        self._ranges = Ranges(constant_extremes(parts))
        self._sums: tuple[ir.Array, ir.Array] | None = None
        if parts.init and parts.init.argument and parts.init.argument.type == ir.I32:
            self._sums = accumulator_range(parts)
            self._ranges.assume(parts.init.argument, Range(int(self._sums[0].min()), int(self._sums[1].max())))
        constants = ((extra.argument, extra.constant_over(parts.bounds)) for extra in parts.extras)
        self._parameters = {argument: array for argument, array in constants if argument and array is not None}

    def simplify(self, float_scale: bool, integer_scale: int, float64: bool) -> None:
        # From the end, so that a table takes in all that depends on its one input.
        for op in reversed(list(self._block)):
            if op.parent and len(op.results) == 1 and _is_byte(op.results[0]) and op.is_used:
                self._replace(op.results[0], self._from_bytes(op.results[0]))
        if float_scale:
            self._use_float_scales()
        elif integer_scale:
            self._use_integers(integer_scale)
        if not float64:
            self._avoid_float64()
        if float_scale or integer_scale:
            ir.erase_dead_ops(self._parts.op)
            self._fold_into_bias()
        self._drop_round_trips()
        self._parts.commit()

    def _replace(self, value: ir.Value, replacement: Scalar | None) -> None:
        if replacement:
            value.replace_uses(replacement.to(value.type).value)
            ir.erase_dead_ops(self._parts.op)

    def _byte_inputs(self, value: ir.Value) -> list[ir.Value] | None:
        """The nearest 8-bit values that determine `value`, if there are such."""
        assert isinstance(value.owner, ir.Operation)
        found: dict[ir.Value, None] = {}
        pending, seen = list(value.owner.operands), set()
        while pending:
            current = pending.pop()
            if current in seen or current.constant is not None:
                continue
            seen.add(current)
            if _is_byte(current):
                found[current] = None
            elif isinstance(op := current.owner, ir.Operation) and op.operands and op.parent is self._block:
                pending += op.operands
            else:
                return None
        return list(found)

    def _earliest_inputs(self, value: ir.Value) -> list[ir.Value] | None:
        """One earlier 8-bit value if it alone determines `value`, as in x * logistic(x); else the nearest ones."""
        nearest = best = self._byte_inputs(value)
        order = {result: index for index, op in enumerate(self._block) for result in op.results}
        while nearest and (last := max(nearest, key=lambda each: order.get(each, -1))) in order:
            earlier = self._byte_inputs(last)
            if earlier is None:
                break
            nearest = list(dict.fromkeys([each for each in nearest if each is not last] + earlier))
            best = nearest if len(nearest) == 1 else best
        return best

    def _from_bytes(self, value: ir.Value) -> Scalar | None:
        inputs = self._earliest_inputs(value)
        if not inputs or len(inputs) > 2:
            return None
        if len({as_stored(each, self._ranges).source for each in (value, *inputs)}) == 1:
            # Only offsets and limits, which cost nothing where the value is packed.
            return None
        assert isinstance(value.owner, ir.Operation)
        builder = ir.Builder.after(value.owner)
        cases = [grid.ravel() for grid in np.meshgrid(*[np.arange(-128, 128, dtype=np.int8)] * len(inputs))]
        try:
            wanted = Evaluator().evaluate(value, dict(zip(inputs, cases, strict=True))).astype(np.int32)
        except ir.Error:
            # Some case is an index out of bounds, which must stay an error of the run that meets it.
            return None
        points = np.eye(len(inputs), len(inputs) + 1, 1)
        intercept, *steps = np.broadcast_to(unclamped(value, dict(zip(inputs, points, strict=True))), len(inputs) + 1)
        wide = [Scalar(builder, each).to(ir.I32) for each in inputs]
        if fit := fit_linear_sum(cases, wanted, [step - intercept for step in steps], intercept):
            return fit.apply(wide)  # type: ignore[no-any-return]
        if len(inputs) == 2:
            return None
        table = constant_tensor(ir.Builder.before(self._parts.op), wanted, ir.I8)
        return wide[0].emit(tensor.ExtractOp(table, [(wide[0] + 128).to(ir.INDEX).value]))

    def _use_float_scales(self) -> None:
        """A kernel has one rounding mode, so this is done only if no ordinary float arithmetic remains."""
        fits, replaced = self._fit_chains(_in_floats)
        if not any(rounds_to_nearest(op) for op in self._parts.op.walk() if op not in replaced):
            for value, scaled in fits.items():
                value.replace_uses(scaled.to(value.type).value)

    def _use_integers(self, dropped: int) -> None:
        for value, scaled in self._fit_chains(functools.partial(_in_integers, dropped))[0].items():
            value.replace_uses(scaled.to(value.type).value)

    def _avoid_float64(self) -> None:
        for op in [op for op in self._block if isinstance(op, arith.FptosiOp)]:
            if op.parent:
                self._replace(op.result, self._without_float64(op))

    def _without_float64(self, op: arith.FptosiOp) -> Scalar | None:
        """If the op ends clip(round(integer * scale)), the same in 64-bit integers. That needs no search."""
        value, others = op.operand, []
        for kind in (arith.MinimumfOp, arith.MaximumfOp, math.RoundOp, arith.MulfOp, arith.SitofpOp):
            if not isinstance(step := value.owner, kind) or value.type != ir.F64:
                return None
            value, *rest = step.operands
            others += [self._parameters.get(each, each.constant) for each in rest]
        high, low, scale = others
        if high is None or low is None or scale is None or not ((scale >= 0) & (scale < 2**16)).all():
            return None
        most, reach = 2**integer_forms.PRODUCT_BITS - 1, max(np.abs(low).max(), np.abs(high).max())
        is_within = self._ranges.of(value).within((-most, most))
        if not (reach < 2**31 and (is_within or scale.min() * most > reach)):
            return None
        x = Scalar(ir.Builder.before(op), value).to(ir.I64)
        parameter = functools.partial(self._parameter, x.builder)
        product = integer_forms.rounded_product(x if is_within else x.clip(-most, most), scale, parameter)
        return product.clip(parameter(low, ir.I64), parameter(high, ir.I64))

    def _fit_chains(self, form: _Form) -> tuple[dict[ir.Value, Scalar], set[ir.Operation]]:
        """What can stand for each chain's result, and the ops that would then be unused."""
        fits = {}
        replaced: set[ir.Operation] = set()
        for op in reversed(list(self._block)):
            if op in replaced or len(op.results) != 1 or not _is_byte(op.results[0]):
                continue
            if (chain := Chain.ending_in(op.results[0], self._parameters)) and (scaled := self._fit(chain, form)):
                fits[chain.result] = scaled
                # An op with other users stays, and so does all that it reads.
                for inner in reversed(chain.ops):
                    if inner is not op and len(inner.results[0].uses) > 1:
                        break
                    replaced.add(inner)
        return fits, replaced

    def _fit(self, chain: Chain, form: _Form) -> Scalar | None:
        arrays = {each: self._parameters[each] for op in chain.ops for each in op.operands if each in self._parameters}
        is_accumulator = self._parts.init and chain.source is self._parts.init.argument
        ends = self._sums if self._sums and is_accumulator else tuple(map(np.array, self._ranges.of(chain.source)))
        shape = np.broadcast_shapes((1,) * len(self._parts.bounds), *(array.shape for array in arrays.values()))
        # Channels that share their parameters share one fit, over the union of their ranges.
        shared = tuple(loop for loop, size in enumerate(shape) if size == 1)
        least, most = (np.broadcast_to(end, np.broadcast_shapes(end.shape, shape)) for end in ends)
        columns = [*(np.broadcast_to(array, shape) for array in arrays.values()), least.min(shared), most.max(shared)]
        table = np.column_stack([column.ravel() for column in columns])
        # Channels with equal parameters and ranges need only one fit too.
        _, firsts, kinds = np.unique(table, axis=0, return_index=True, return_inverse=True)
        parameters = {value: column.reshape(-1, 1)[firsts] for value, column in zip(arrays, columns, strict=False)}
        function = StepFunction.of(chain, parameters, table[firsts, -2:].astype(np.int64))
        if not function:
            return None
        x = Scalar(ir.Builder.after(chain.ops[-1]), chain.source)
        return form(function, x, lambda column, type: self._parameter(x.builder, column[kinds].reshape(shape), type))

    def _parameter(self, builder: ir.Builder, array: ir.Array, element: ir.Type) -> Scalar:
        """`array` has an axis for each loop."""
        array = array.astype(element.dtype)
        if (array == array.flat[0]).all():
            return Scalar(builder, constant(builder, array.flat[0], element))
        argument = self._parts.add_extra(*self._table(array, element))
        self._parameters[argument] = array
        return Scalar(builder, argument)

    def _table(self, array: ir.Array, element: ir.Type) -> tuple[ir.Value, ir.AffineMap]:
        loops = [loop for loop, size in zip(ir.dims(array.ndim), array.shape, strict=True) if size > 1]
        value = constant_tensor(ir.Builder.before(self._parts.op), array.squeeze(), element)
        return value, ir.AffineMap.of(array.ndim, loops)

    def _fold_into_bias(self) -> None:
        """A sum may as well start from what is added to it afterwards."""
        init = self._parts.init
        if not (self._sums and init and init.argument and len(init.argument.uses) == 1):
            return
        (op,), reduction = init.argument.users, Reduction.of(self._parts.op.reduction.block)
        if isinstance(op, arith.AddiOp) and reduction and isinstance(reduction.combiner, arith.AddiOp):
            bias, added = init.constant_over(self._parts.bounds), self._parameters.get(op.rhs, op.rhs.constant)
            if (
                bias is not None
                and added is not None
                and (bias + added).size <= max(map(ir.typical, self._parts.bounds))
            ):
                init.value, init.map = self._table(bias + added, ir.I32)
                op.replace_with([init.argument])

    def _drop_round_trips(self) -> None:
        """Between two pieces, a value need not be narrowed and widened again."""
        ranges = Ranges(constant_extremes(self._parts))
        for op in self._block:
            if isinstance(op, arith.ExtsiOp) and isinstance(narrowing := op.operand.owner, arith.TrunciOp):
                wide = narrowing.operand
                if wide.type == op.result.type and as_clamp(wide, ranges).range.within(Range.of_type(op.operand.type)):
                    op.replace_with([wide])
