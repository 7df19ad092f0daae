"""Programs that between them use every TOSA operator, with inputs for which the specification defines the result."""

import itertools

import numpy as np

from qfuse import ir
from qfuse.dialects.tosa import builders
from qfuse.dialects.tosa import ops_gen as tosa

I1, I8, I16, I32, I48, F32 = ir.I1, ir.I8, ir.I16, ir.I32, ir.I48, ir.F32
NAN_MODES = ("PROPAGATE", "IGNORE")


class Program:
    """Collects ops in one function, which returns the result of each."""

    def __init__(self, seed=0):
        self.rng, self.inputs, self.results = np.random.default_rng(seed), [], []
        self._builder = ir.Builder(ir.Block())

    def random(self, shape, element, low=None, high=None):
        """Integers reach both ends of their range."""
        if element == F32:
            return self.rng.uniform(-4 if low is None else low, 4 if high is None else high, shape).astype(np.float32)
        low, high = element.limits if low is None else (low, high)
        array = self.rng.integers(low, high, shape, endpoint=True)
        array.flat[:2] = [low, high][: array.size]
        return array.astype(element.dtype)

    def given(self, array, element):
        self.inputs.append(np.asarray(array).astype(element.dtype))
        return self._builder.block.add_argument(ir.TensorType(np.shape(array), element))

    def input(self, shape, element, *limits):
        return self.given(self.random(shape, element, *limits), element)

    def constant(self, array, element):
        return builders.constant(self._builder, array, element)

    def weights(self, shape, element, *limits):
        return self.constant(self.random(shape, element, *limits), element)

    def zero_point(self, element, value=-7):
        return self.constant([value if element == I8 else 0], element)

    def step(self, operator, *operands, **keywords):
        """An op whose result is not returned."""
        return builders.apply(self._builder, operator, *operands, **keywords)

    def add(self, operator, *operands, **keywords):
        self.results.append(self.step(operator, *operands, **keywords))
        return self.results[-1]

    def text(self, results=None, only=None):
        """By default with all results and all ops."""
        block, results = self._builder.block, results or self.results
        names = {value: f"%arg{value.index}" for value in block.arguments}
        names |= {op.results[0]: f"%{index}" for index, op in enumerate(block)}
        types = ", ".join(str(value.type) for value in results)
        lines = [f"func.func @main({', '.join(f'{names[v]}: {v.type}' for v in block.arguments)}) -> ({types}) {{"]
        for op in (op for op in block if only is None or op in only):
            signature = ir.FunctionType(tuple(value.type for value in op.operands), (op.results[0].type,))
            operands = ", ".join(names[value] for value in op.operands)
            lines.append(
                f'{names[op.results[0]]} = "{op.name}"({operands}) {ir.Dictionary.of(op.attributes)} : {signature}'
            )
        return "\n".join([*lines, f"return {', '.join(names[value] for value in results)} : {types}", "}"])


def concat(*parts_and_type, axis):
    return tosa.ConcatOp(parts_and_type[:-1], parts_and_type[-1], axis=axis)


def with_nans(p, shape):
    values = p.random(shape, F32).round()
    values.flat[::5], values.flat[1::13], values[0, 1] = np.nan, -np.inf, np.nan
    return p.given(values, F32)


def integer_arithmetic(p):
    a, b = p.input((3, 1, 19), I32, -(2**30), 2**30 - 1), p.input((1, 4, 19), I32, -(2**30), 2**30 - 1)
    for op in (tosa.AddOp, tosa.SubOp, tosa.MaximumOp, tosa.MinimumOp):
        p.add(op, a, b)
    for op in (tosa.EqualOp, tosa.GreaterOp, tosa.GreaterEqualOp):
        p.add(op, p.input((3, 19), I32, -1, 1), p.input((1, 19), I32, -1, 1), element=I1)
    p.add(tosa.IntdivOp, a, p.given(p.rng.choice([-7, -1, 1, 2, 1000], (1, 4, 1)), I32))
    p.add(tosa.AbsOp, a)
    p.add(tosa.ClzOp, p.given([0, -1, *(2 ** np.arange(31))], I32))
    for shift in (0, 31, 63):
        p.add(tosa.MulOp, a, b, p.constant([shift], I8))
    p.add(tosa.MulOp, p.input((33,), I32, -99, 99), p.input((1,), I32, -3, 3), p.constant([1], I8))
    for element in (I8, I16):
        p.add(tosa.MulOp, p.input((2, 33), element), p.input((2, 1), element), p.constant([0], I8), element=I32)
        p.add(tosa.NegateOp, p.input((33,), element), p.zero_point(element), p.zero_point(element, 20))
        bounds = dict(min_val=ir.IntegerAttr(-100, element), max_val=ir.IntegerAttr(5, element))
        p.add(tosa.ClampOp, p.input((33,), element), **bounds)
    p.add(tosa.NegateOp, a, p.zero_point(I32), p.zero_point(I32))


def bits(p):
    for element in (I8, I16, I32):
        a, b = p.input((1, 37), element), p.input((2, 37), element)
        amounts = p.given(np.arange(element.width)[:, None], element)
        for op in (tosa.BitwiseAndOp, tosa.BitwiseOrOp, tosa.BitwiseXorOp):
            p.add(op, a, b)
        p.add(tosa.BitwiseNotOp, a)
        for amount in (amounts, p.constant([[3]], element)):
            p.add(tosa.LogicalLeftShiftOp, a, amount)
            p.add(tosa.LogicalRightShiftOp, a, amount)
            for round in (False, True):
                p.add(tosa.ArithmeticRightShiftOp, a, amount, round=round)


def booleans(p):
    a, b = p.input((9, 3), I1), p.input((1, 3), I1)
    for op in (tosa.LogicalAndOp, tosa.LogicalOrOp, tosa.LogicalXorOp):
        p.add(op, a, b)
    p.add(tosa.LogicalNotOp, a)
    p.add(tosa.ReduceAllOp, a, axis=1)
    p.add(tosa.ReduceAnyOp, a, axis=1)
    for element in (I1, I8, I16, I32, F32):
        p.add(tosa.SelectOp, a, p.input((9, 1), element), p.input((1, 3), element), element=element)


def float_arithmetic(p):
    a, b, positive = p.input((3, 19), F32), p.input((1, 19), F32), p.input((3, 19), F32, 0.1, 9)
    p.add(tosa.AddOp, a, b)
    p.add(tosa.SubOp, a, b)
    p.add(tosa.MulOp, a, b, p.constant([0], I8))
    p.add(tosa.NegateOp, a, p.zero_point(F32), p.zero_point(F32))
    p.add(tosa.PowOp, positive, b)
    for op in (tosa.AbsOp, tosa.CeilOp, tosa.FloorOp, tosa.ExpOp, tosa.SinOp, tosa.CosOp, tosa.ErfOp, tosa.TanhOp):
        p.add(op, a)
    p.add(tosa.SigmoidOp, a)
    for op in (tosa.LogOp, tosa.ReciprocalOp, tosa.RsqrtOp):
        p.add(op, positive)


def nans(p):
    a, b, image = with_nans(p, (4, 6, 7)), with_nans(p, (1, 6, 7)), with_nans(p, (1, 4, 5, 3))
    for op in (tosa.EqualOp, tosa.GreaterOp, tosa.GreaterEqualOp):
        p.add(op, a, b, element=I1)
    for mode in NAN_MODES:
        p.add(tosa.MaximumOp, a, b, nan_mode=mode)
        p.add(tosa.MinimumOp, a, b, nan_mode=mode)
        p.add(tosa.ClampOp, a, min_val=ir.FloatAttr(-1.5, F32), max_val=ir.FloatAttr(2, F32), nan_mode=mode)
        p.add(tosa.MaxPool2dOp, image, kernel=(1, 2), stride=(1, 1), pad=(0, 0, 1, 0), nan_mode=mode)
        for axis in (0, 2):
            p.add(tosa.ReduceMaxOp, a, axis=axis, nan_mode=mode)
            p.add(tosa.ReduceMinOp, a, axis=axis, nan_mode=mode)
            p.add(tosa.ArgmaxOp, a, axis=axis, nan_mode=mode, element=I32)


def casts_and_tables(p):
    for source, target in itertools.permutations((I1, I8, I16, I32), 2):
        p.add(tosa.CastOp, p.given([0, *p.random(32, source)], source), element=target)
    reals = p.given([*np.arange(-3, 3, 0.25), 127.5, -128.5, 32767.5, 2**31 - 128, 2**31, -(2**31), 1e30, -np.inf], F32)
    for element in (I8, I16, I32):
        p.add(tosa.CastOp, reals, element=element)
        p.add(tosa.CastOp, p.input((33,), element), element=F32)
    p.add(tosa.TableOp, p.given(np.arange(-128, 128), I8), p.weights((256,), I8))
    p.add(tosa.TableOp, p.given(np.arange(-32768, 32768), I16), p.weights((513,), I16, -16000, 16000), element=I32)


def reductions(p):
    for axis in range(3):
        p.add(tosa.ReduceSumOp, p.input((3, 5, 18), I32, -99999, 99999), axis=axis)
        p.add(tosa.ReduceSumOp, p.input((3, 5, 18), F32), axis=axis)
        p.add(tosa.ReduceProductOp, p.input((3, 5, 18), F32), axis=axis)
        p.add(tosa.ArgmaxOp, p.input((3, 5, 18), I8, -128, -125), axis=axis, element=I32)
    for element, op in itertools.product((I8, I16, I32), (tosa.ReduceMaxOp, tosa.ReduceMinOp)):
        p.add(op, p.input((3, 5, 18), element), axis=2)
    p.add(tosa.ArgmaxOp, p.input((40,), I16), axis=0, element=I32)


def sums_of_products(p, element, stored, wide):
    def layer(op, image, weight, channels, **attrs):
        factors = p.input(image, element), p.weights(weight, stored), p.weights((channels,), wide, -99, 99)
        p.add(op, *factors, p.zero_point(element), p.zero_point(stored, 3), acc_type=wide, element=wide, **attrs)

    window = dict(pad=(1, 0, 2, 1), stride=(2, 1), dilation=(1, 2))
    layer(tosa.Conv2dOp, (2, 6, 5, 3), (5, 3, 2, 3), 5, **window)
    layer(tosa.DepthwiseConv2dOp, (2, 6, 5, 3), (3, 2, 3, 2), 6, **window)
    window = dict(pad=(1, 1, 0, 1, 1, 0), stride=(2, 1, 1), dilation=(1, 1, 2))
    layer(tosa.Conv3dOp, (1, 4, 3, 5, 2), (3, 2, 3, 2, 2), 1, **window)
    for out_pad, stride in (((0, 0, 0, 0), (2, 2)), ((-2, 3, 1, -1), (2, 3)), ((4, -2, -1, 0), (4, 1))):
        layer(tosa.TransposeConv2dOp, (2, 3, 4, 3), (2, 3, 2, 3), 2, out_pad=out_pad, stride=stride)
    for b in (p.input((2, 9, 17), element), p.weights((1, 9, 17), element)):
        a = p.input((b.shape[0], 3, 9), element)
        p.add(tosa.MatmulOp, a, b, p.zero_point(element), p.zero_point(element, 3), element=wide)


def convolutions(p):
    sums_of_products(p, I8, I8, I32)
    sums_of_products(p, F32, F32, F32)


def wide_convolutions(p):
    sums_of_products(p, I16, I8, I48)


def pools(p):
    for element in (I8, I16, F32):
        image, accumulator = p.input((2, 7, 6, 5), element), F32 if element == F32 else I32
        for window in (
            dict(kernel=(3, 4), stride=(2, 1), pad=(1, 1, 3, 2)),
            dict(kernel=(7, 6), stride=(1, 1), pad=(0,) * 4),
        ):
            p.add(tosa.MaxPool2dOp, image, **window)
            p.add(
                tosa.AvgPool2dOp,
                image,
                p.zero_point(element),
                p.zero_point(element, 90),
                acc_type=accumulator,
                **window,
            )


def resizes(p):
    for element, wide in ((I8, I32), (I16, I48), (F32, F32)):
        image = p.input((2, 4, 5, 3), element)
        for grid in (([4, 2, 6, 2], [-1, -2], [1, 2]), ([2, 3, 7, 4], [0, 1], [0, -3])):
            p.add(tosa.ResizeOp, image, *grid, mode="NEAREST_NEIGHBOR")
            p.add(tosa.ResizeOp, image, *grid, mode="BILINEAR", element=wide)


def movement(p):
    for element in (I1, I8, I16, I32, F32):
        x = p.input((2, 3, 19), element)
        p.add(tosa.IdentityOp, x)
        p.add(concat, x, p.input((2, 1, 19), element), p.weights((2, 2, 19), element), axis=1)
        p.add(tosa.PadOp, x, [0, 1, 0, 0, 2, 3], p.constant([1], element))
        p.add(tosa.ReshapeOp, x, [19, 6])
        p.add(tosa.ReverseOp, x, axis=2)
        p.add(tosa.SliceOp, x, [1, 0, 2], [1, 2, 16])
        p.add(tosa.TileOp, x, [2, 1, 3])
        p.add(tosa.TransposeOp, x, perms=(2, 0, 1))
        if element != I1:
            p.add(tosa.GatherOp, x, p.input((2, 5), I32, 0, 2))
            p.add(tosa.ScatterOp, x, p.given([[2, 0], [1, 2]], I32), p.input((2, 2, 19), element))


def rescale(p, value, multipliers, shifts, element, zero_points=(0, 0), add=True, **attrs):
    attrs = dict(scale32=True, rounding_mode="DOUBLE_ROUND", input_unsigned=False, output_unsigned=False) | attrs
    parameters = [p.constant(multipliers, I32 if attrs["scale32"] else I16), p.constant(shifts, I8)]
    for zero_point, type in zip(zero_points, (value.shaped.element, element), strict=True):
        parameters.append(p.constant(np.array([zero_point]).astype(type.dtype), type))
    build = p.add if add else p.step
    return build(tosa.RescaleOp, value, *parameters, per_channel=len(shifts) > 1, element=element, **attrs)


def rescales(p):
    for source, target, mode in itertools.product((I8, I16, I32), (I8, I16, I32), ("SINGLE_ROUND", "DOUBLE_ROUND")):
        shifts = np.maximum(31 + source.width - target.width + np.arange(-1, 3), source.width + 1)
        zero_points = [-9 if type == I8 else 0 for type in (source, target)]
        x = p.input((40, 4), source)
        rescale(p, x, p.random(4, I32, 2**29, 2**30), shifts, target, zero_points, rounding_mode=mode)
    single = dict(scale32=False, rounding_mode="SINGLE_ROUND")
    rescale(p, p.input((99,), I48), [19689], [46], I16, **single)
    rescale(p, p.input((99,), I8), [19689], [14], I8, (128, 3), input_unsigned=True, **single)
    rescale(p, p.input((99,), I16), [19689], [14], I16, (32768, 0), input_unsigned=True, **single)
    rescale(p, p.input((99,), I16), [19689], [14], I16, (0, 32768), output_unsigned=True, **single)
    rescale(p, p.input((99,), I8), [19689], [14], I8, (-3, 128), output_unsigned=True, **single)


def simplified_forms(p):
    """What `-tosa-simplify` and `-tosa-merge-reductions` rewrite, and what is close to it."""
    x = p.input((2, 3, 4, 6), I8)
    widened = rescale(p, x, [2**30], [30], I32, (-5, 0), add=False)
    p.add(tosa.ReduceSumOp, p.step(tosa.ReduceSumOp, widened, axis=1), axis=2)
    p.add(tosa.SubOp, widened, p.step(tosa.ReduceMaxOp, widened, axis=3))
    p.add(tosa.ReduceMaxOp, p.step(tosa.ReduceSumOp, rescale(p, x, [2**30], [29], I32, add=False), axis=1), axis=2)
    for shape, other in (([6, 4, 6], (1, 1, 6)), ([6, 4, 6], (6, 4, 6)), ([6, 4, 6], (1, 4, 1)), ([12, 12], (1, 12))):
        reshaped = p.step(tosa.ReshapeOp, p.step(tosa.CastOp, x, element=I32), shape)
        total = p.step(tosa.SubOp, p.input(other, I32, -99, 99), reshaped)
        rescale(p, total, p.random(shape[-1], I32, 2**29, 2**30), [31] * shape[-1], I8)


CASES = [
    *(integer_arithmetic, bits, booleans, float_arithmetic, nans, casts_and_tables, reductions, convolutions),
    *(wide_convolutions, pools, resizes, movement, rescales, simplified_forms),
]


def program_of(case):
    program = Program()
    case(program)
    return program
