import itertools
from collections.abc import Iterator

from qfuse.dialects.hlo.mhlo_ops_spec import SPEC as mhlo
from qfuse.tools.tblgen.rules import Rule, Rules, variables
from qfuse.tools.tblgen.source import Module

layouts, offsets = (Module(f"qfuse.transforms.legalize.hlo.{name}") for name in ("layouts", "offsets"))
op, inner, x, y, a, b = variables("op inner x y a b")
transpose, broadcast = mhlo.transpose, mhlo.broadcast_in_dim


def merged_offsets() -> Iterator[Rule]:
    """(x + a) - b becomes x - (b - a), and so on for each pair of signs. Such constants are mostly zero points."""
    for (first, sign_a), (second, sign_b) in itertools.product([(mhlo.add, -1), (mhlo.subtract, 1)], repeat=2):
        name, match = f"{first.mnemonic}_then_{second.mnemonic}", second(first(x, a), b)
        can_merge, total = offsets.are_integer_constants(a, b), offsets.total(a, sign_a, b, sign_b)
        yield Rule(f"{name}_cancel", match=match, when=[can_merge, offsets.is_zero(total)], to=x)
        yield Rule(name, match=match, when=can_merge, to=mhlo.subtract(x, offsets.constant_like(total, x)))


ONE_BROADCAST = broadcast(x, broadcast_dimensions=layouts.destinations_after_both(inner, op))
SWAPPED = op(lhs=y, rhs=x, dot_dimension_numbers=layouts.swapped_numbers(op), type=layouts.swapped_type(op))

SPEC = Rules(
    "Offsets, transposes and broadcasts that meet become one, and constant weights become the second factor.",
    [
        *merged_offsets(),
        Rule(
            "weights_last",
            match=mhlo.dot_general(x, y)[op],
            when=layouts.has_weights_first(op),
            to=transpose(SWAPPED, permutation=layouts.order_after_swap(op)),
        ),
        Rule("transpose_nothing", match=transpose(x, type=x.type)[op], when=layouts.keeps_order(op), to=x),
        Rule("broadcast_nothing", match=broadcast(x, type=x.type)[op], when=layouts.keeps_order(op), to=x),
        Rule(
            "transpose_twice",
            match=transpose(transpose(x)[inner])[op],
            to=transpose(x, permutation=layouts.order_after_both(inner, op)),
        ),
        Rule(
            "transpose_merged_batch",
            match=mhlo.reshape(transpose(mhlo.reshape(x))[inner])[op],
            when=layouts.turns_matrices(x, inner, op),
            to=transpose(x, permutation=layouts.last_two_swapped(x)),
        ),
        Rule("transpose_then_broadcast", match=broadcast(transpose(x)[inner])[op], to=ONE_BROADCAST),
        Rule("broadcast_then_transpose", match=transpose(broadcast(x)[inner])[op], to=ONE_BROADCAST),
        Rule("broadcast_twice", match=broadcast(broadcast(x)[inner])[op], to=ONE_BROADCAST),
    ],
)
