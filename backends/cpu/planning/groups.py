"""How a contraction's output channels fall into groups that read the same activations."""

import math

from qfuse.ir.affine import Compound
from qfuse.transforms.analysis.products import Products


def channel_group(products: Products) -> int:
    """How many neighbouring output channels read the same activations. 0 stands for all of them."""
    channel, sizes = products.channel_loop, [0]
    for index in products.activation.operand.map.results:
        for term, _ in index.terms:
            if isinstance(term, Compound) and channel in term.lhs.dimensions:
                sizes.append(term.rhs.constant if term.kind == "floordiv" else 1)
            elif not isinstance(term, Compound) and term.position == channel:
                sizes.append(1)
    return math.gcd(*sizes) if products.parts.bounds[channel] != 1 else 0
