"""The passes that tile linalg ops, and fuse sequences and marked ops without repeating work."""

import typing
from collections.abc import Sequence
from typing import NamedTuple

from qfuse import ir
from qfuse.dialects.linalg.interface import is_structured
from qfuse.transforms.tiling.legality import can_cut_reduction, can_move, in_program_order, is_fusable, producer_of
from qfuse.transforms.tiling.loops import LoopKind, tile_and_fuse
from qfuse.transforms.tiling.nest import Nest

_MARK = "__internal_linalg_transform__"


class _Recipe(NamedTuple):
    ops: Sequence[str]
    sizes: Sequence[int]
    # Those whose producers are fused.
    operands: Sequence[int]


_RECIPES = {
    "basic_fusion": _Recipe(["linalg.matmul", "linalg.conv_2d"], (32, 64, 16), [2]),
    "lhs_fusion": _Recipe(["linalg.matmul"], (32, 64, 16), [0]),
    "rhs_fusion": _Recipe(["linalg.matmul"], (32, 64, 16), [1]),
    "out_fusion": _Recipe(["linalg.matmul"], (32, 64, 16), [2]),
    "two_operand_fusion": _Recipe(["linalg.matmul"], (32, 64, 16), [0, 2]),
    "transpose_fusion": _Recipe(["linalg.generic"], (32, 64), [0, 1]),
}


def _by_loop(nest: Nest, sizes: Sequence[int]) -> dict[int, int]:
    if min(sizes, default=0) < 0:
        raise nest.op.error(f"cannot be tiled by the negative size {min(sizes)}")
    return {loop: size for loop, size in enumerate(sizes[: len(nest.bounds)]) if size}


def _tile(op: ir.Operation, sizes: dict[int, int], kind: LoopKind) -> None:
    """Replaces an op by loops over its parallel loops' tiles, with loops over its reductions' tiles inside."""
    for reduces in (False, True):
        if not (nest := Nest.of(op)):
            return
        is_safe = can_cut_reduction if reduces else is_fusable
        chosen = {
            loop: size for loop, size in sizes.items() if (loop not in nest.parallel) == reduces and is_safe(nest, loop)
        }
        if chosen:
            op = tile_and_fuse(nest, chosen, "for" if reduces else kind)[op]
            nest.op.erase()


def _fuse(
    root: Nest, producers: Sequence[Nest], sizes: dict[int, int], kind: LoopKind
) -> tuple[dict[ir.Operation, ir.Operation], dict[int, int]]:
    """The tiled copies, none if fusion is refused, and the sizes of the loops that are still to be cut."""
    producers = in_program_order(producers, root.op.parent)
    fused = {loop: size for loop, size in sizes.items() if is_fusable(root, loop, producers)}
    if not fused or not can_move(producers, root):
        return {}, sizes
    tiles = tile_and_fuse(root, fused, kind, [nest.op for nest in producers])
    return tiles, {loop: size for loop, size in sizes.items() if loop not in fused}


def tile_all(function: ir.Operation, tile_sizes: Sequence[int], loop_type: str) -> None:
    if loop_type not in (kinds := typing.get_args(LoopKind)):
        raise ir.Error(f"loop-type must be one of {', '.join(kinds)}, not '{loop_type}'", function.location)
    for op in list(function.walk()):
        if op.parent and is_structured(op) and (nest := Nest.of(op)):
            _tile(op, _by_loop(nest, tile_sizes), typing.cast(LoopKind, loop_type))


def fuse_sequence(function: ir.Operation, tile_sizes: Sequence[int]) -> None:
    last = [op for op in function.regions[0].block if is_structured(op)][-1:]
    if not last or not (root := Nest.of(last[0])):
        return
    group, pending = dict[ir.Operation, Nest](), [root]
    for consumer in pending:
        for position in range(len(consumer.op.operands)):
            if (producer := producer_of(consumer, position)) and producer.op not in group:
                group[producer.op] = producer
                pending.append(producer)
    tiles, _ = _fuse(root, pending[1:], _by_loop(root, tile_sizes), "parallel")
    for op in tiles:
        if not op.results:
            op.erase()
    ir.erase_dead_ops(function)


def _mark(op: ir.Operation) -> str:
    mark = op.attributes.get(_MARK)
    return mark.value if isinstance(mark, ir.StringAttr) else ""


def _fuse_marked(function: ir.Operation, kind: LoopKind) -> None:
    """Ops on buffers stay beside their tiles, marked `..._original`, for a later step to erase."""
    for op in list(function.walk()):
        name = _mark(op)
        recipe = _RECIPES.get(name)
        if not (recipe and op.name in recipe.ops and (root := Nest.of(op))):
            continue
        found = (producer_of(root, position) for position in recipe.operands if position < len(op.operands))
        if producers := [nest for nest in found if nest and not _mark(nest.op).endswith("_original")]:
            tiles, remaining = _fuse(root, producers, _by_loop(root, recipe.sizes), kind)
            for original, copy in tiles.items():
                original.attributes[_MARK] = ir.StringAttr(f"after_{name}_original")
                copy.attributes[_MARK] = ir.StringAttr(f"after_{name}" + ("" if original is op else "_producer"))
            if tiles:
                _tile(tiles[op], remaining, kind)
    ir.erase_dead_ops(function)


def fuse_into_parallel(function: ir.Operation) -> None:
    _fuse_marked(function, "parallel")


def fuse_into_for(function: ir.Operation) -> None:
    _fuse_marked(function, "for")


def fuse_into_forall(function: ir.Operation) -> None:
    _fuse_marked(function, "forall")
