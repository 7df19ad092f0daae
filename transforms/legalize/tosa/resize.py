"""Lowers `tosa.resize`. Where each row and column samples, and with what weights, is worked out beforehand."""

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar, constant_tensor
from qfuse.dialects.linalg.builders import generic, loop_index
from qfuse.dialects.tensor.builders import empty, size_of
from qfuse.dialects.tosa import elements
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.dialects.tosa.geometry import Samples
from qfuse.transforms.legalize.tosa.movement import lookup, numbers

PATTERNS = ir.Patterns()


@PATTERNS.on(tosa.ResizeOp)
def lower_resize(op: tosa.ResizeOp, rewriter: ir.Rewriter) -> ir.Replacement:
    if ir.DYNAMIC in op.input.shape[1:3]:
        return None
    element, loops, nearest = op.output.shaped.element, ir.dims(4), op.mode == "NEAREST_NEIGHBOR"
    grid = [Samples.along(axis, op.input.shape[axis + 1], *map(numbers, op.operands[1:])) for axis in (0, 1)]
    tables = []
    for samples, loop in zip(grid, loops[1:3], strict=True):
        places = [samples.nearest] if nearest else [samples.first, samples.second]
        weights = () if nearest else samples.weights(elements.is_float(op.input))
        tables += [(constant_tensor(rewriter, place, ir.I32), [loop]) for place in places]
        tables += [(constant_tensor(rewriter, weight, element), [loop]) for weight in weights]

    def read(row: Scalar, column: Scalar) -> Scalar:
        return lookup(row, op.input, loop_index(row, 0), row, column, loop_index(row, 3)).to(element)

    def interpolate(*entries: Scalar) -> Scalar:
        top, bottom, top_weight, bottom_weight, left, right, left_weight, right_weight = entries

        def blend(column: Scalar) -> Scalar:
            return read(top, column) * top_weight + read(bottom, column) * bottom_weight

        return blend(left) * left_weight + blend(right) * right_weight

    sizes = size_of(rewriter, op.input, 0), len(grid[0].first), len(grid[1].first), size_of(rewriter, op.input, 3)
    output = empty(rewriter, sizes, element), loops
    return generic(rewriter, tables, output, lambda *entries: (read if nearest else interpolate)(*entries[:-1]), 4)
