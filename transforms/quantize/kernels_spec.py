"""A kernel is a computation with an optional activation, or a single op that moves or pools values."""

from collections.abc import Iterator

from qfuse.dialects.hlo.mhlo_ops_spec import SPEC as mhlo
from qfuse.dialects.quant.ops_spec import SPEC as quant
from qfuse.tools.tblgen.rules import OpPattern, Outlined, Rule, Rules, Variable, _, variables
from qfuse.tools.tblgen.source import Call, Module

regions, is_splat = Module("qfuse.transforms.quantize.regions"), Module("qfuse.ir.matching").is_splat
product, bias, add, low, high, inner, last = variables("product bias add low high inner last")
all_low, all_high = variables("all_low all_high")
LOW, HIGH, repeat = mhlo.constant()[low], mhlo.constant()[high], mhlo.broadcast_in_dim
# A constant with free sizes is a broadcast.
BOUNDS = {"fixed": (LOW, HIGH), "free": (repeat(LOW)[all_low], repeat(HIGH)[all_high])}


def bound_ops(node: object) -> tuple[Variable, ...]:
    """The ops of a pattern, each after its operands."""
    if not isinstance(node, OpPattern) or node.binding is None:
        return ()
    return (*(op for operand in node.operands for op in bound_ops(operand)), node.binding)


def kernel(name: str, form: str, pattern: OpPattern, *conditions: Call) -> Rule:
    ops = bound_ops(pattern)
    specs = dict(input_specs=regions.input_specs(ops), output_specs=regions.output_specs(ops[-1]))
    region = Outlined(quant.region, ops, quant.ops["return"], dict(logical_kernel=f"generic.{name}", **specs))
    return Rule(f"{name}_{form}", match=pattern, when=[*conditions, regions.can_fuse(ops)], to=region)


def activated(name: str, form: str, x: OpPattern) -> Iterator[Rule]:
    relu, relu6 = is_splat(low.result, 0), [is_splat(low.result, 0), is_splat(high.result, 6)]
    for kind, (least, most) in BOUNDS.items():
        floored, clamped = mhlo.maximum(x, least), mhlo.clamp(least, x, most)[last]
        yield kernel(f"{name}_relu6", f"{form}_{kind}", clamped, *relu6)
        yield kernel(f"{name}_relu6", f"{form}_{kind}_in_two", mhlo.minimum(floored[inner], most)[last], *relu6)
        yield kernel(f"{name}_clamp", f"{form}_{kind}", clamped)
        yield kernel(f"{name}_relu", f"{form}_{kind}", floored[last], relu)
    yield kernel(name, form, x)


def contraction(name: str, op: str) -> Iterator[Rule]:
    sums = mhlo.ops[op]()[product]
    yield from activated(f"biased_{name}", f"{op}_broadcast", mhlo.add(sums, repeat()[bias])[add])
    yield from activated(f"biased_{name}", op, mhlo.add(sums, _)[add])
    yield from activated(name, op, sums)


SPEC = Rules(
    "The kernels of a CPU.",
    [
        *contraction("conv", "convolution"),
        *contraction("dot", "dot"),
        *contraction("dot", "dot_general"),
        *activated("mul_add", "elementwise", mhlo.add(mhlo.multiply()[product], _)[add]),
        *activated("add", "elementwise", mhlo.add()[add]),
        kernel("broadcast", "alone", repeat()[last]),
        *(
            kernel(op, "alone", mhlo.ops[op]()[last])
            for op in ("reduce_window", "reshape", "transpose", "reverse", "slice", "pad", "concatenate")
        ),
        # These are kernels only next to a mark.
        *(
            kernel(op, "marked", mhlo.ops[op]()[last], regions.is_marked(last))
            for op in ("maximum", "minimum", "clamp", "multiply", "subtract", "reduce", "gather")
        ),
    ],
)
