"""A function with quant ops in; mhlo on quantized types out.

Only a region becomes integer, and only by its specs. All else stays float, and records why.
"""

from qfuse import ir
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.syntax import sole_combiner
from qfuse.dialects.quant import casts
from qfuse.dialects.quant import ops_gen as quant
from qfuse.dialects.quant.grid import is_fake_quant
from qfuse.dialects.quant.specs import WHY_FLOAT, specs_of
from qfuse.transforms.quantize import casts_gen, integer, integer_rules_gen, mark_rules_gen, marks, sums
from qfuse.transforms.quantize.picking import Spec, splat

_FAKE_QUANTS = dict.fromkeys((quant.FakeQuantOp, mhlo.CustomCallOp), marks.expand_fake_quant)
_MARKS = ir.Patterns(ir.Patterns.of(_FAKE_QUANTS), mark_rules_gen.PATTERNS)
_IN_REGIONS = ir.Patterns(_MARKS, integer_rules_gen.PATTERNS, integer.PATTERNS)
_CASTS = ir.Patterns(casts_gen.PATTERNS, ir.Patterns.of({quant.QcastOp: marks.expand_qcast}))


def materialize(function: ir.Operation) -> None:
    rounds = any(isinstance(op, quant.QcastOp) or is_fake_quant(op) for op in function.walk())
    lower_regions(function)
    for op in list(function.walk()):
        if op.results and any(isinstance(value.owner, quant.DcastOp) for value in op.operands):
            op.attributes[WHY_FLOAT] = ir.StringAttr(_why_float(op))
        if rounds and isinstance(op, mhlo.ReduceOp | mhlo.ReduceWindowOp):
            _sum_in_float64(op)
    ir.convert(function, ir.ConversionTarget(illegal=["quant"]), _CASTS)
    ir.erase_dead_ops(function)


def lower_regions(parent: ir.Operation) -> None:
    """In order, so that each region and each mark meets the casts that those before it became."""
    for op in [op for block in parent.blocks for op in block]:
        lower_regions(op)
        if isinstance(op, quant.RegionOp):
            _lower(op)
        elif isinstance(results := _MARKS.apply(op, ir.Rewriter(op)), list):
            op.replace_with(results)


def _lower(region: quant.RegionOp) -> None:
    """Puts casts to the specs at both ends of the body, lets the rules move them together, and inlines what is left."""
    block, inputs = region.body.block, specs_of(region, "input_specs")
    first, last = ir.Builder(block, block.first, region.location), ir.Builder.before(block.terminator)

    def rounded(builder: ir.Builder, value: ir.Value, spec: ir.Type) -> ir.Value:
        if not isinstance(spec, Spec) or spec == ir.element_type(value.type):
            return value
        return casts.dcast(casts.qcast(Tensor(builder, value), spec)).value

    for argument, value, spec in zip(block.arguments, region.inputs, inputs, strict=True):
        if isinstance(spec, Spec) or splat(value) is not None:
            argument.replace_uses(rounded(first, value, spec))
    # The results of a float kernel are left to the marks after it, which round as their source format does.
    if any(isinstance(spec, Spec) for spec in inputs):
        for position, spec in enumerate(specs_of(region, "output_specs")):
            block.terminator.set_operand(position, rounded(last, block.terminator.operands[position], spec))
        ir.rewrite_greedily(region, _IN_REGIONS)
    region.replace_with(ir.Builder.before(region).inline(block, region.inputs))


def _why_float(op: ir.Operation) -> str:
    sources = [value.owner.input if isinstance(value.owner, quant.DcastOp) else value for value in op.operands]
    types = [ir.element_type(value.type) for value in sources]
    if isinstance(op, sums.Product) and isinstance(
        found := sums.spec_or_reason(op, types[0], types[1], sources[1]), str
    ):
        return found
    if ir.I32 in map(ir.storage_type, types):
        return f"its sums are in integers, but the '{op.name}' after them does not stay on their grid"
    if isinstance(op, mhlo.AddOp | mhlo.SubtractOp | mhlo.MultiplyOp):
        return f"'{op.name}' is in integers only if both operands and its result have 8 bits and one scale each"
    return f"the results of '{op.name}' lie on no grid of its operands"


def _sum_in_float64(op: ir.Operation) -> None:
    """The order of a float32 sum, as in a softmax, would tip the marks after it."""
    if isinstance(sole_combiner(op), mhlo.AddOp) and ir.element_type(op.results[0].type) == ir.F32:
        builder = ir.Builder.before(op)
        operands = [Tensor(builder, value).to(ir.F64).value for value in op.operands]
        op.replace_with([integer.rebuilt(builder, op, operands, ir.F64).to(ir.F32).value])
