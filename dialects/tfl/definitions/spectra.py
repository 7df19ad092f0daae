"""The Fourier transform. A complex64 is held as an int64 with the same bits, so that the ops that move it take it."""

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.arrays import fourier, movement
from qfuse.dialects.math import ops_gen as math_ops
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.definitions.table import FLOATS, Definitions
from qfuse.dialects.tfl.formats import FLOAT, INT64, Format, require
from qfuse.dialects.tfl.tensors import Held, elementwise

defines = Definitions()

_LONGEST = 2**14


@defines(FLOATS, tfl.Rfft2dOp)
def rfft_2d(_op: tfl.Rfft2dOp, _out: Format, x: Held, lengths: Held) -> Held:
    sizes = list(map(int, lengths.listed("lengths", 2)))
    fits = all(0 < size <= _LONGEST and size.bit_count() == 1 for size in sizes)
    require(fits, f"needs lengths that are powers of two up to {_LONGEST}, not {sizes}")
    shape = [*x.of_rank(2).shape[:-2], *sizes]
    x = movement.box(x, [0] * x.rank, list(map(ir.minimum, x.shape, shape)))
    x = movement.pad(x, [(0, new - old) for old, new in zip(x.shape, shape, strict=True)], 0)
    y = fourier.transform(x.plain.reshape([*shape, 1]), sizes[1] // 2 + 1)
    if sizes[0] > 1:
        y = movement.move_axis(fourier.transform(movement.move_axis(y, -3, -2), sizes[0]), -2, -3)

    def joined(real: Scalar, imaginary: Scalar) -> Scalar:
        low, high = (part.bitcast(ir.I32).to(ir.I64, unsigned=True) for part in (real, imaginary))
        return low | (high << 32)

    return elementwise(INT64, joined, *movement.unstack(x.holding(y.value), 2, -1))


@defines(("int64",), tfl.RealOp, tfl.ImagOp, tfl.ComplexAbsOp)
def part(op: ir.Operation, _out: Format, x: Held) -> Held:
    def formula(bits: Scalar) -> Scalar:
        real, imaginary = (half.to(ir.I32).bitcast(ir.F32) for half in (bits, bits >> 32))
        if not isinstance(op, tfl.ComplexAbsOp):
            return real if isinstance(op, tfl.RealOp) else imaginary
        real, imaginary = real.to(ir.F64), imaginary.to(ir.F64)
        return (real * real + imaginary * imaginary).apply(math_ops.SqrtOp).to(ir.F32)

    return elementwise(FLOAT, formula, x)
