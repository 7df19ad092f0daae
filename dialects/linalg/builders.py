"""Builds `linalg.generic` ops whose bodies are Python functions of traced scalars."""

from collections.abc import Callable, Collection, Sequence
from typing import Literal

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.arith.trace import Scalar, constant, constant_tensor
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.linalg.structure import shape_of
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import empty, size_of

Body = Callable[..., Scalar]
Indexed = tuple[ir.Value, Sequence[ir.AffineExpr | int]]


def generic(builder: ir.Builder, inputs: Sequence[Indexed], init: Indexed, body: Body, loops: int) -> ir.Value:
    """`body` takes each input's element, then the output's. Loops that do not index the output are reductions."""
    operands = [*inputs, init]
    maps = tuple(ir.AffineMap.of(loops, indices) for _, indices in operands)
    block = ir.Block(ir.element_type(value.type) for value, _ in operands)
    inner = builder.inside(block)
    inner.add(linalg.YieldOp([body(*(Scalar(inner, argument) for argument in block.arguments)).value]))
    iterators: list[Literal["parallel", "reduction"]] = [
        "parallel" if loop in maps[-1].dimensions else "reduction" for loop in range(loops)
    ]
    return builder.value(
        linalg.GenericOp(
            [value for value, _ in inputs],
            [init[0]],
            [init[0].type],
            indexing_maps=maps,
            iterator_types=tuple(iterators),
            body=ir.Region(block),
        )
    )


def broadcast(value: ir.Value, shape: Sequence[int]) -> Indexed:
    """Indexes `value` from loops over `shape`, by NumPy's rules."""
    own = shape_of(value)
    aligned = zip(own, ir.dims(len(shape))[len(shape) - len(own) :], shape[len(shape) - len(own) :], strict=True)
    return value, [0 if size == 1 and full != 1 else loop for size, loop, full in aligned]


def broadcast_sizes(builder: ir.Builder, operands: Sequence[ir.Value]) -> list[mixed.Size]:
    """A dynamic size is taken not to be 1."""
    sizes: list[mixed.Size] = []
    for back in range(max(len(shape_of(value)) for value in operands), 0, -1):
        source = max(
            (value for value in operands if len(shape_of(value)) >= back),
            key=lambda value: (value.shape[-back] != 1, value.shape[-back] != ir.DYNAMIC),
        )
        sizes.append(size_of(builder, source, len(source.shape) - back))
    return sizes


def elementwise(
    builder: ir.Builder,
    operands: Sequence[ir.Value],
    element: ir.Type,
    body: Body,
    sizes: Sequence[mixed.Size] | None = None,
) -> ir.Value:
    """Applies `body` to the operands' elements, broadcast to `sizes` or else to each other."""
    output = empty(builder, broadcast_sizes(builder, operands) if sizes is None else sizes, element)
    inputs = [broadcast(operand, output.shape) for operand in operands]
    return generic(
        builder, inputs, broadcast(output, output.shape), lambda *elements: body(*elements[:-1]), len(output.shape)
    )


def generate(
    builder: ir.Builder, sizes: Sequence[mixed.Size], element: ir.Type, body: Body, *inputs: Indexed
) -> ir.Value:
    """`body` takes the inputs' elements, and then a scalar with no value, whose builder it may use for constants."""
    return generic(builder, inputs, (empty(builder, sizes, element), ir.dims(len(sizes))), body, len(sizes))


def table(builder: ir.Builder, shape: Sequence[int], element: ir.Type, formula: Body) -> ir.Value:
    """A tensor that depends on nothing but positions. `formula` takes a 64-bit one for each axis."""

    def entry(near: Scalar) -> Scalar:
        return formula(*(loop_index(near, axis).to(ir.I64) for axis in range(len(shape)))).to(element)

    return generate(builder, shape, element, entry)


def filled(builder: ir.Builder, sizes: Sequence[mixed.Size], value: float, element: ir.Type) -> ir.Value:
    return elementwise(builder, [constant_tensor(builder, value, element)], element, lambda value: value, sizes)


def reduce(
    builder: ir.Builder,
    operands: Sequence[ir.Value],
    axes: Collection[int],
    start: float,
    element: ir.Type,
    body: Body,
    keep_dims: bool = True,
) -> ir.Value:
    """Folds `body(*elements, accumulator)` over axes of the first operand. The others are broadcast to it."""
    shape = operands[0].shape
    kept = [axis for axis in range(len(shape)) if keep_dims or axis not in axes]
    init = filled(
        builder, [1 if axis in axes else size_of(builder, operands[0], axis) for axis in kept], start, element
    )
    loops = ir.dims(len(shape))
    indices = [0 if axis in axes else loops[axis] for axis in kept]
    return generic(builder, [broadcast(operand, shape) for operand in operands], (init, indices), body, len(shape))


def loop_index(near: Scalar, loop: int) -> Scalar:
    """The counter of a loop, for the body that `near` belongs to."""
    return near.emit(linalg.IndexOp(dim=loop))


def at(source: Scalar, *indices: Scalar | int) -> Scalar:
    """An element of a whole tensor that a body reads. An index outside it is an error at run time."""
    values = [i.to(ir.INDEX).value if isinstance(i, Scalar) else constant(source.builder, i, ir.INDEX) for i in indices]
    return source.emit(tensor.ExtractOp(source.value, values))
