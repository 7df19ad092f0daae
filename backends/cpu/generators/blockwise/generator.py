"""Accepts float products whose activations and weights are both scaled integers, and chooses their tiles."""

from dataclasses import replace

from qfuse import ir
from qfuse.backends.cpu.codegen.nest import Nest
from qfuse.backends.cpu.generators.blockwise.emission import emit_blockwise
from qfuse.backends.cpu.generators.interface import Generator
from qfuse.backends.cpu.planning.bursts import never_overflows
from qfuse.backends.cpu.planning.pixels import pixel_extent
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.planning.tile_costs import strip_of
from qfuse.backends.cpu.targets import Dot, Target
from qfuse.dialects.arith.intervals import Range
from qfuse.transforms.analysis.products import Products


def sums_runs(products: Products, dot: Dot) -> bool:
    """Whether both factors are bytes, and the dot product is a plain one that takes the weights less their zeros.

    If it has a burst, no weights of their range may overflow that.
    """
    if any(each.operand.value.type.dtype.itemsize > 1 for each in (products.activation, products.weight)):
        return False
    if dot.scalar_sums or dot.unit or dot.style not in (None, "lane") or not isinstance(dot.weight, ir.IntegerType):
        return False
    stored, zeros = Range.of_array(products.stored_weights), Range.of_array(products.by_run(products.weight.zero, 0))
    weights = Range(stored.low - zeros.high, stored.high - zeros.low)
    return weights.within(dot.weight.limits) and never_overflows(dot.burst, max(-weights.low, weights.high))


class Blockwise(Generator):
    """It reads whole rows of activations, so it leaves `sums_channels` unset, and they are never stored in blocks."""

    notes_extremes = True

    def offer(self, products: Products, dot: Dot, target: Target, small: bool) -> Plan | None:
        return Plan("blockwise", dot.name) if products.activation.is_widened else None

    def tile(self, products: Products, plan: Plan, target: Target, small: bool) -> Plan:
        """One block of channels: its weights are unpacked for the most pixels, and memory delivers one stream fastest.

        Each output has two sums, and a quarter of the registers is left for the rest.
        """
        (*_, channels, depth), vectors = products.parts.bounds, target.block // target.lanes
        columns = min(pixel_extent(products.parts)[1], target.registers * 3 // 4 // (2 * vectors))
        row_bytes = depth * target.dot(plan.dot).activation.dtype.itemsize + channels
        return replace(plan, rows=1, columns=columns, strip=strip_of(row_bytes, columns))

    def emit(self, nest: Nest) -> None:
        emit_blockwise(nest)
