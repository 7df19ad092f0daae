"""How a contraction's output channels fall into groups that read the same activations."""

import math

from qfuse.ir.affine import Compound
from qfuse.transforms.analysis.products import Products

# A depthwise window is unrolled whole.
_MOST_TAPS = 512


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


def shares_inputs(products: Products) -> bool:
    """Whether all channels, or those of a group of several, read the same activations."""
    indices = products.activation.operand.map.results
    compounds = {term for index in indices for term, _ in index.terms if isinstance(term, Compound)}
    are_groups = len(compounds) < 2 and all(term.lhs.dimension == products.channel_loop for term in compounds)
    return are_groups and channel_group(products) != 1


def is_depthwise(products: Products) -> bool:
    channel, indices = products.channel_loop, products.activation.operand.map.results
    own = [index.dimension for index in indices if channel in index.dimensions] == [channel] == [indices[-1].dimension]
    is_small = math.prod(products.parts.bounds[channel + 1 :]) <= _MOST_TAPS
    return own and channel_group(products) == 1 and all(index.is_linear for index in indices) and is_small
