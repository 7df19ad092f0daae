"""A function with quant ops in; mhlo on quantized types out.

Each region is inlined between casts to its specs. Rules then move the casts into the ops, and what they leave stays
float, with the same meaning.
"""

from qfuse import ir
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.quant import casts
from qfuse.dialects.quant import ops_gen as quant
from qfuse.dialects.quant.specs import specs_of
from qfuse.transforms.quantize import casts_gen, integer_rules_gen


def materialize(function: ir.Operation) -> None:
    for region in [op for op in function.walk() if isinstance(op, quant.RegionOp)]:
        _inline(region)
    ir.rewrite_greedily(function, integer_rules_gen.PATTERNS)
    ir.convert(function, ir.ConversionTarget(illegal=["quant"]), casts_gen.PATTERNS)
    ir.erase_dead_ops(function)


def _inline(region: quant.RegionOp) -> None:
    builder, inputs = ir.Builder.before(region), specs_of(region, "input_specs")

    def rounded(value: ir.Value, spec: ir.Type) -> ir.Value:
        if not isinstance(spec, ir.QuantizedType) or spec == ir.element_type(value.type):
            return value
        return casts.dcast(casts.qcast(Tensor(builder, value), spec)).value

    results = builder.inline(region.body.block, list(map(rounded, region.inputs, inputs)))
    # The results of a float kernel are left to the marks after it, which round as their source format does.
    if any(isinstance(spec, ir.QuantizedType) for spec in inputs):
        results = list(map(rounded, results, specs_of(region, "output_specs")))
    region.replace_with(results)
