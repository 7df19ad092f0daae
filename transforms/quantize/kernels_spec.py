"""A kernel is a computation with an optional activation, or a single op that moves or pools values."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qfuse.dialects.hlo.mhlo_ops_spec import SPEC as mhlo
from qfuse.tools.tblgen.ops import Op
from qfuse.tools.tblgen.rules import OpPattern, Rule, Rules, Variable, _, variables
from qfuse.tools.tblgen.source import Call, Module

regions = Module("qfuse.transforms.quantize.regions")
product, bias, add, low, high, inner, last = variables("product bias add low high inner last")
all_low, all_high = variables("all_low all_high")
LOW, HIGH = mhlo.constant()[low], mhlo.constant()[high]


class Shapes(NamedTuple):
    """How constants and broadcasts are written for one kind of shape."""

    name: str
    low: OpPattern
    high: OpPattern
    broadcast: Op


repeat = mhlo.dynamic_broadcast_in_dim
STATIC = Shapes("static", LOW, HIGH, mhlo.broadcast_in_dim)
DYNAMIC = Shapes("dynamic", repeat(LOW, _)[all_low], repeat(HIGH, _)[all_high], repeat)


def bound_ops(node: object) -> tuple[Variable, ...]:
    """The ops of a pattern, each after its operands."""
    if not isinstance(node, OpPattern) or node.binding is None:
        return ()
    return (*(op for operand in node.operands for op in bound_ops(operand)), node.binding)


def kernel(name: str, form: str, pattern: OpPattern, *conditions: Call) -> Rule:
    ops = bound_ops(pattern)
    when = [*conditions, regions.can_fuse(ops)]
    return Rule(f"{name}_{form}", match=pattern, when=when, to=regions.fuse(f"generic.{name}", ops))


def activated(name: str, form: str, x: OpPattern, kinds: Sequence[Shapes] = (STATIC, DYNAMIC)) -> Iterator[Rule]:
    relu, relu6 = regions.is_splat(low, 0), [regions.is_splat(low, 0), regions.is_splat(high, 6)]
    for kind, least, most, _broadcast in kinds:
        floored, clamped = mhlo.maximum(x, least), mhlo.clamp(least, x, most)[last]
        yield kernel(f"{name}_relu6", f"{form}_{kind}", clamped, *relu6)
        yield kernel(f"{name}_relu6", f"{form}_{kind}_in_two", mhlo.minimum(floored[inner], most)[last], *relu6)
        yield kernel(f"{name}_clamp", f"{form}_{kind}", clamped)
        yield kernel(f"{name}_relu", f"{form}_{kind}", floored[last], relu)
    yield kernel(name, form, x)


def contraction(name: str, op: str, kinds: Sequence[Shapes]) -> Iterator[Rule]:
    sums = mhlo.ops[op]()[product]
    for kind in kinds:
        biased = mhlo.add(sums, kind.broadcast()[bias])[add]
        yield from activated(f"biased_{name}", f"{op}_{kind.name}_broadcast", biased, [kind])
    yield from activated(f"biased_{name}", op, mhlo.add(sums, _)[add], kinds)
    yield from activated(name, op, sums, kinds)


SPEC = Rules(
    "The kernels of a CPU.",
    [
        *contraction("conv", "convolution", [STATIC]),
        *contraction("dot", "dot", [STATIC]),
        *contraction("dot", "dot_general", [STATIC, DYNAMIC]),
        *activated("mul_add", "elementwise", mhlo.add(mhlo.multiply()[product], _)[add]),
        *activated("add", "elementwise", mhlo.add()[add]),
        *(kernel("broadcast", kind.name, kind.broadcast()[last]) for kind in (STATIC, DYNAMIC)),
        kernel("reshape", "dynamic", mhlo.dynamic_reshape()[last]),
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
