"""How a product reads weights that arrive at run time, such as the keys and the values of attention."""

import math

from qfuse import ir
from qfuse.backends.cpu.planning.addresses import address_of, stride_along
from qfuse.backends.cpu.targets import Target
from qfuse.ir.affine import Compound
from qfuse.ir.sizes import limits, names_in
from qfuse.transforms.analysis.products import Products

# Up to this depth, a tile's transposed weights about fit the first-level cache.
_DEEPEST_TURNED = 256
# With so many rows, a transposed copy of all the weights costs little beside the product.
_MANY_ROWS = 16


def is_turned_in_tiles(products: Products, target: Target) -> bool:
    """Whether the weights lie along the depth, so that the kernel transposes those of each tile of channels."""
    weights, depth = products.weight.operand, products.parts.bounds[-1]
    if products.has_constant_weights or target.embedded or weights.value.shaped.element != ir.F32:
        return False
    suits = ir.is_fixed(depth) and 0 < depth <= _DEEPEST_TURNED and depth % target.lanes == 0
    return suits and stride_along(address_of(weights), products.depth_loop) == 1


def is_better_turned_in_tiles(products: Products, target: Target) -> bool:
    """Whether transposing the weights tile by tile beats making a transposed copy of them all.

    It does where few rows may meet many channels, as when one new token meets a key-value cache.
    """
    *pixels, channels = products.parts.bounds[: products.parts.parallel_loops]
    rows = [size for loop, size in enumerate(pixels) if loop not in products.weight.operand.map.dimensions]
    grow_together = not ir.is_fixed(channels) and set(names_in(channels)) <= set(names_in(*rows))
    may_be_few = math.prod(limits(size)[0] for size in rows) < _MANY_ROWS
    return may_be_few and not grow_together and is_turned_in_tiles(products, target)


def matrices_together(products: Products, most: int) -> int:
    """How many steps of the last loop that picks the weights read the same ones, as a group of heads does."""
    bounds, map = products.parts.bounds, products.weight.operand.map
    loop = max((each for each in map.dimensions if each < products.channel_loop and bounds[each] != 1), default=None)
    terms = [term for index in map.results if loop in index.dimensions for term, _ in index.terms]
    if loop is None or len(terms) != 1 or not isinstance(term := terms[0], Compound) or not ir.is_fixed(bounds[loop]):
        return 1
    is_group = term.kind == "floordiv" and term.lhs.dimension == loop and ir.is_fixed(term.rhs.constant)
    group = math.gcd(term.rhs.constant, bounds[loop]) if is_group else 1
    return max(count for count in range(1, most + 1) if group % count == 0)
