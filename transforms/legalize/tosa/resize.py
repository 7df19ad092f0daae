"""Lowers `tosa.resize`."""

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.linalg.layers import Sampling, resample
from qfuse.dialects.tosa import elements
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.dialects.tosa.shapes import output_shape
from qfuse.transforms.common.constants import tabulate
from qfuse.transforms.legalize.tosa.movement import numbers

PATTERNS = ir.Patterns()


def _sampling(op: tosa.ResizeOp, axis: int, new: int) -> Sampling:
    """An output lies `rest / unit` of the way from one input to the next."""
    (unit, step), offset = numbers(op.scale)[2 * axis - 2 : 2 * axis], numbers(op.offset)[axis - 1]

    def rest(position: Scalar) -> Scalar:
        return (position * step + offset % unit) % unit

    def source(position: Scalar, further: Scalar | int = 0) -> Scalar:
        cell = (position * step + offset % unit) / unit + offset // unit
        return (cell + further).clip(0, op.input.shape[axis] - 1)

    def fraction(position: Scalar) -> Scalar:
        return (rest(position).to(ir.F64) / unit).to(ir.F32)

    if op.mode == "NEAREST_NEIGHBOR":
        return Sampling(new, [lambda at: source(at, (2 * rest(at) >= unit).to(ir.I64))])
    whole, part = (1, fraction) if elements.is_float(op.input) else (unit, rest)
    return Sampling(
        new, [source, lambda at: source(at, 1)], [lambda at: whole - part(at), part], op.output.shaped.element
    )


@PATTERNS.on(tosa.ResizeOp)
def lower_resize(op: tosa.ResizeOp, rewriter: ir.Rewriter) -> ir.Replacement:
    if ir.DYNAMIC in op.input.shape[1:3] or (shape := output_shape(op)) is None:
        return None
    element = op.output.shaped.element

    def blend(*entries: Scalar) -> Scalar:
        if op.mode == "NEAREST_NEIGHBOR":
            return entries[0].to(element)
        top_left, top_right, bottom_left, bottom_right, top, bottom, left, right = (x.to(element) for x in entries)
        return (top_left * top + bottom_left * bottom) * left + (top_right * top + bottom_right * bottom) * right

    result = resample(rewriter, op.input, {axis: _sampling(op, axis, shape[axis]) for axis in (1, 2)}, element, blend)
    tabulate(rewriter)
    return result
