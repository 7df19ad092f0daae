"""A structured op's maps, operands and body agree, and no access leaves its operand."""

from __future__ import annotations

from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects.linalg import interface
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.linalg.named import input_count
from qfuse.dialects.linalg.structure import loop_bounds, shape_of


def verify_named(op: ir.Operation) -> None:
    inputs, outputs = len(op.group("inputs")), len(op.group("outputs"))
    mnemonic = op.kind if isinstance(op, linalg.ElementwiseOp) else op.name.removeprefix("linalg.")
    if isinstance(op, linalg.ReduceOp):
        if not inputs or inputs != outputs:
            raise op.error("expected as many outputs as inputs, and at least one")
    elif not isinstance(op, linalg.MapOp) and (inputs, outputs) != (count := input_count(mnemonic), 1):
        raise op.error(f"expected {count} inputs and one output")
    axes = range(len(shape_of(op.operands[0 if isinstance(op, linalg.ReduceOp) else -1])))
    if isinstance(op, linalg.TransposeOp) and sorted(op.permutation) != list(axes):
        raise op.error(f"expected a permutation of {len(axes)} dimensions")
    if isinstance(op, linalg.ReduceOp | linalg.BroadcastOp) and len({*op.dimensions} & {*axes}) != len(op.dimensions):
        raise op.error(f"expected distinct dimensions in the range [0, {len(axes) - 1}]")
    if not interface.indexing_maps(op):
        raise op.error("expected an indexing map for each operand")
    verify_generic(op)


def verify_generic(op: ir.Operation) -> None:
    shapes = [shape_of(operand) for operand in op.operands]
    maps, loops = interface.indexing_maps(op), len(interface.iterator_types(op))
    verify_maps(op, maps, loops)
    bounds = loop_bounds(maps, shapes)
    if len(bounds) != loops:
        raise op.error("expected the shape-to-loops map to be non-null")
    verify_accesses(op, maps, shapes, bounds, exact=True)
    outputs, body = op.group("outputs"), op.regions[0]
    verify_body(op, body, op.operands, outputs)
    if [value.type for value in op.results] != [
        value.type for value in outputs if isinstance(value.type, ir.TensorType)
    ]:
        raise op.error("expected a result of the same type for each tensor output")
    if any(isinstance(inner, linalg.IndexOp) and not 0 <= inner.dim < loops for inner in body.block):
        raise op.error(f"has only {loops} loops for 'linalg.index' to name")


def verify_maps(op: ir.Operation, maps: Sequence[ir.AffineMap], loops: int) -> None:
    if len(maps) != len(op.operands):
        raise op.error(f"expected {len(op.operands)} indexing maps, one for each operand, but found {len(maps)}")
    for position, (map, operand) in enumerate(zip(maps, op.operands, strict=True)):
        if map.dimension_count != loops or map.symbol_count or len(map.results) != len(shape_of(operand)):
            raise op.error(f"expected indexing_map #{position} to go from {loops} loops to the rank of its operand")


def verify_accesses(
    op: ir.Operation, maps: Sequence[ir.AffineMap], shapes: Sequence[Sequence[int]], bounds: Sequence[int], exact: bool
) -> None:
    """With `exact`, an axis that one loop indexes alone must have that loop's size, not merely room for it."""
    if 0 in bounds:
        return
    for position, (map, shape) in enumerate(zip(maps, shapes, strict=True)):
        for axis, (result, size) in enumerate(zip(map.results, shape, strict=True)):
            if size == ir.DYNAMIC or any(bounds[loop] == ir.DYNAMIC for loop in result.dimensions):
                continue
            low, high = result.limits(bounds)
            fits = ir.agree if exact and result.dimension is not None else ir.at_most
            if not (ir.at_most(0, low) and fits(high + 1, size)):
                raise op.error(
                    f"indexes dimension #{axis} of operand #{position} from {low} to {high}, but it has size {size}"
                )


def verify_body(op: ir.Operation, body: ir.Region, arguments: Sequence[ir.Value], yields: Sequence[ir.Value]) -> None:
    if len(body.blocks) != 1:
        raise op.error("expects a region with one block")
    for what, actual, expected in (
        ("take", body.block.arguments, arguments),
        ("yield", body.block.terminator.operands, yields),
    ):
        if [value.type for value in actual] != (elements := [ir.element_type(value.type) for value in expected]):
            raise op.error(f"expected the region to {what} the element types {elements}")
