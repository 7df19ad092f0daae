"""What `linalg.generic` and the named ops have in common: inputs, outputs, a map for each, and a body."""

from __future__ import annotations

from typing import Any, Literal

from qfuse import ir
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.linalg.named import NAMED
from qfuse.dialects.linalg.structure import shape_of


def is_structured(op: ir.Operation) -> bool:
    return op.name.startswith("linalg.") and "outputs" in op.DEFINITION.operands


def indexing_maps(op: Any) -> tuple[ir.AffineMap, ...]:
    if "indexing_maps" in op.DEFINITION.attrs and op.indexing_maps is not None:
        return tuple(op.indexing_maps)
    if named := NAMED.get(op.name.removeprefix("linalg.")):
        return _formula_maps(op, named.formula)
    count = len(op.group("inputs"))
    loops = ir.dims(len(shape_of(op.operands[0 if isinstance(op, linalg.ReduceOp) else -1])))
    read = written = loops
    if isinstance(op, linalg.FillOp):
        read = []
    elif isinstance(op, linalg.TransposeOp):
        read = [loops[op.permutation.index(axis)] for axis in range(len(loops))]
    elif isinstance(op, linalg.BroadcastOp | linalg.ReduceOp):
        kept = [loop for axis, loop in enumerate(loops) if axis not in op.dimensions]
        read, written = (loops, kept) if isinstance(op, linalg.ReduceOp) else (kept, loops)
    return tuple(ir.AffineMap.of(len(loops), read if at < count else written) for at in range(len(op.operands)))


def iterator_types(op: ir.Operation) -> tuple[Literal["parallel", "reduction"], ...]:
    if isinstance(op, linalg.GenericOp):
        return op.iterator_types
    output = indexing_maps(op)[-1]
    return tuple("parallel" if loop in output.dimensions else "reduction" for loop in range(output.dimension_count))


def _formula_maps(op: ir.Operation, formula: str) -> tuple[ir.AffineMap, ...]:
    operands = [operand.split() for operand in formula.replace("->", ",").split(",")]
    letters = list(dict.fromkeys([*operands[-1], *operands[1]]))
    loops = dict(zip(letters, ir.dims(len(letters)), strict=True))
    windows = zip(*(_window_steps(op, name, formula.count("+")) for name in ("strides", "dilations")), strict=True)

    def index(text: str) -> ir.AffineExpr:
        steps = next(windows) if "+" in text else (1,)
        return sum((loops[letter] * step for letter, step in zip(text.split("+"), steps, strict=True)), ir.AffineExpr())

    return tuple(ir.AffineMap.of(len(loops), map(index, operand)) for operand in operands)


def _window_steps(op: ir.Operation, name: str, count: int) -> list[int]:
    given: ir.DenseElements | None = getattr(op, name, None)
    if given is None:
        return [1] * count
    if given.array.shape != (count,) or given.array.dtype.kind != "i" or given.array.min() < 1:
        raise op.error(f"expects '{name}' to hold {count} positive integers")
    return [int(step) for step in given.array]


def generalize(builder: ir.Builder, op: ir.Operation) -> linalg.GenericOp:
    """Inserts the `linalg.generic` that does what `op` does."""
    generic = linalg.GenericOp(
        op.group("inputs"),
        op.group("outputs"),
        ir.types_of(op.results),
        indexing_maps=indexing_maps(op),
        iterator_types=iterator_types(op),
        body=op.regions[0].clone({}),
    )
    discardable = {name: value for name, value in op.attributes.items() if name not in op.DEFINITION.attrs}
    generic.attributes = discardable | generic.attributes
    return builder.add(generic)
