"""A kernel is a computation with an optional activation, or a single op that moves or pools values."""

from collections.abc import Iterator

from qfuse.dialects.hlo.mhlo_ops_spec import SPEC as mhlo
from qfuse.tools.tblgen.rules import OpPattern, Rule, Rules, Variable, _, variables
from qfuse.tools.tblgen.source import Call, Module

regions = Module("qfuse.transforms.quantize.regions")
product, bias, add, low, high, inner, last = variables("product bias add low high inner last")
LOW, HIGH = mhlo.constant()[low], mhlo.constant()[high]


def bound_ops(node: object) -> tuple[Variable, ...]:
    """The ops of a pattern, each after its operands."""
    if not isinstance(node, OpPattern) or node.binding is None:
        return ()
    return (*(op for operand in node.operands for op in bound_ops(operand)), node.binding)


def kernel(name: str, form: str, pattern: OpPattern, *conditions: Call) -> Rule:
    ops = bound_ops(pattern)
    when = [*conditions, regions.can_fuse(ops)]
    return Rule(f"{name}_{form}", match=pattern, when=when, to=regions.fuse(f"generic.{name}", ops))


def activated(name: str, form: str, x: OpPattern) -> Iterator[Rule]:
    relu, relu6 = regions.is_splat(low, 0), [regions.is_splat(low, 0), regions.is_splat(high, 6)]
    yield kernel(f"{name}_relu6", form, mhlo.clamp(LOW, x, HIGH)[last], *relu6)
    yield kernel(f"{name}_relu6", f"{form}_in_two", mhlo.minimum(mhlo.maximum(x, LOW)[inner], HIGH)[last], *relu6)
    yield kernel(f"{name}_clamp", form, mhlo.clamp(LOW, x, HIGH)[last])
    yield kernel(f"{name}_relu", form, mhlo.maximum(x, LOW)[last], relu)
    yield kernel(name, form, x)


def contraction(name: str, op: str) -> Iterator[Rule]:
    sums = mhlo.ops[op]()[product]
    yield from activated(f"biased_{name}", f"{op}_broadcast", mhlo.add(sums, mhlo.broadcast_in_dim()[bias])[add])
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
        kernel("broadcast", "alone", mhlo.broadcast_in_dim()[last]),
        *(
            kernel(op, "alone", mhlo.ops[op]()[last])
            for op in ("reduce_window", "reshape", "transpose", "reverse", "slice", "pad", "concatenate")
        ),
    ],
)
