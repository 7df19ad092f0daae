"""Where `linalg.pack` and `linalg.unpack` put each element.

Packing is three steps. For a 5 x 8 tensor, with tiles of 2 along dimension 0 and the outer dimensions swapped:

    pad to `padded` 6 x 8,    reshape to `split` 3 x 2 x 8,    transpose by `order` (2, 0, 1) to 8 x 3 x 2
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.linalg import ops_gen as linalg


class Packing(NamedTuple):
    padded: list[int]
    split: list[int]
    order: list[int]

    @staticmethod
    def of(op: linalg.PackOp | linalg.UnpackOp, plain: Sequence[int], packed: Sequence[int]) -> Packing:
        """From the two shapes, which must fit each other. The packed one has the sizes of the tiles."""
        outer = op.outer_dims_perm or range(len(plain))
        # For each dimension of `split`, the packed dimension that it is.
        places, padded = [], []
        for axis, size in enumerate(plain):
            places.append(outer.index(axis))
            count, tile = packed[places[-1]], 1
            if axis in op.inner_dims_pos:
                places.append(len(plain) + op.inner_dims_pos.index(axis))
                tile = packed[places[-1]]
            if ir.DYNAMIC not in (size, count, tile):
                if not (ir.at_most(1, tile) and ir.agree(count, (size + tile - 1) // tile)):
                    raise op.error(f"cannot cut a dimension of size {size} into {count} tiles of {tile}")
                if isinstance(op, linalg.PackOp) and not op.padding_value and not ir.agree(size, count * tile):
                    raise op.error(f"needs a padding value, as tiles of {tile} do not divide {size}")
            padded.append(count * tile)
        return Packing(padded, [packed[place] for place in places], list(map(places.index, range(len(places)))))

    @property
    def inverse(self) -> list[int]:
        return list(map(self.order.index, range(len(self.order))))


def verify(op: linalg.PackOp | linalg.UnpackOp) -> None:
    plain, packed = (op.source, op.dest) if isinstance(op, linalg.PackOp) else (op.dest, op.source)
    axes, tiled = range(plain.shaped.rank), op.inner_dims_pos
    mixed.check_count(op, "tile size", op.static_inner_tiles, op.inner_tiles, len(tiled))
    if len({*tiled} & {*axes}) != len(tiled) or sorted(op.outer_dims_perm or axes) != list(axes):
        raise op.error(f"expected distinct inner dimensions, and a permutation of the {len(axes)} outer ones")
    if packed.shaped.rank != len(axes) + len(tiled):
        raise op.error(f"expected a packed tensor of rank {len(axes) + len(tiled)}")
    for tile, size in zip(op.static_inner_tiles, packed.shape[len(axes) :], strict=True):
        if ir.DYNAMIC not in (tile, size) and not ir.agree(tile, size):
            raise op.error("expected the packed tensor's last dimensions to be the tile sizes")
    if len({ir.element_type(value.type) for value in op.operands[: len(op.operands) - len(op.inner_tiles)]}) > 1:
        raise op.error("expected one element type")
    Packing.of(op, plain.shape, packed.shape)
