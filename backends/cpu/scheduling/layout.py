"""Gives each kernel a generator, and stores the activations of dot products in the form that the instruction takes.

Tensors that pads, reshapes and slices tie together form a family, which is stored one way. If kernels alone write
and read it, they take on the conversion for free. Otherwise, as for a model's input, a copying kernel converts it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from qfuse import ir
from qfuse.backends.cpu.generators.choice import classify, generator_of
from qfuse.backends.cpu.planning.matrices import is_better_turned_in_tiles
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.scheduling.storage import Encoding, Storage
from qfuse.backends.cpu.targets import TARGETS, Target
from qfuse.dialects import mixed
from qfuse.dialects.arith.trace import as_value
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.parts import KernelParts, Operand, copy_kernel, kernels_in
from qfuse.dialects.tensor import builders
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.transforms.analysis.products import Factor, Products
from qfuse.transforms.bufferize.sizes import pad_amounts
from qfuse.transforms.bufferize.tensors import pads_with_one_value

# A *tie* is an op whose operand and result must be stored alike.
_TIES = (tensor.PadOp, tensor.CollapseShapeOp, tensor.ExpandShapeOp, tensor.ExtractSliceOp, tensor.InsertSliceOp)


def find_target(function: ir.Operation, name: str) -> Target:
    if name not in TARGETS:
        raise ir.Error(f"unknown target '{name}'; choose from {', '.join(TARGETS)}", function.location)
    return TARGETS[name]


class _Wish(NamedTuple):
    """How a kernel wants an operand stored. Unless `exact`, any offset will do: it folds the rest into its bias."""

    op: kernel.FusedOp
    position: int
    encoding: Encoding | None
    exact: bool
    allows_blocks: bool

    def is_met_by(self, encoding: Encoding | None) -> bool:
        if encoding and self.encoding and not self.exact:
            encoding = replace(encoding, offset=self.encoding.offset)
        return encoding == self.encoding


def lay_out(function: ir.Operation, target: str, optimize: str) -> None:
    machine = find_target(function, target)
    wishes = [wish for op in kernels_in(function) for wish in _choose_generator(op, machine, optimize == "memory")]
    encodings = _choose_encodings(wishes)
    for op in kernels_in(function):
        if op.results and Plan.of(op).dot:
            encodings.setdefault(op.results[0], None)
    # Blocks must suit every reader, so they are chosen only now that each has its final operand.
    never_blocked = {wish.op.operands[wish.position] for wish in wishes if not wish.allows_blocks}
    chosen: dict[ir.Value, Storage] = {}
    for value, encoding in encodings.items():
        if value not in chosen and (family := _family(value)):
            block = _choose_block(family, machine) if never_blocked.isdisjoint(family) else None
            chosen.update(dict.fromkeys(family, Storage(encoding, block)))
    _rewrite(function, chosen)


def _choose_encodings(wishes: Sequence[_Wish]) -> dict[ir.Value, Encoding | None]:
    """A family is stored as its most particular reader wishes. A reader that this does not suit gets a copy."""
    encodings: dict[ir.Value, Encoding | None] = {}
    copies: dict[tuple[ir.Value, Encoding | None], ir.Value] = {}
    for wish in sorted(wishes, key=lambda wish: not wish.exact):
        value = wish.op.operands[wish.position]
        if value not in encodings:
            encodings.update(dict.fromkeys(_family(value) or (), wish.encoding))
        if not wish.is_met_by(encodings.get(value)):
            wish.op.set_operand(wish.position, copy := _private_copy(value, wish.encoding, copies))
            encodings[copy] = wish.encoding
    return encodings


def _choose_generator(op: kernel.FusedOp, target: Target, small: bool) -> list[_Wish]:
    products = Products.of(KernelParts(op))
    plan = classify(products, target, small)
    if products and plan.dot and not op.results and isinstance(target.dot(plan.dot).activation, ir.IntegerType):
        # Buffers keep the form that they have.
        plan = Plan()
    replace(Plan.of(op), generator=plan.generator, dot=plan.dot, winograd=plan.winograd).attach(op)
    if not products or not plan.dot:
        return []
    parts, dot = products.parts, target.dot(plan.dot)
    factors = [products.activation] if products.has_constant_weights else [products.activation, products.weight]
    if len(factors) == 2 and op.results:
        # Activations are read in groups along the depth, and weights in vectors along the channel.
        for factor, loop in zip(factors, (products.depth_loop, products.channel_loop), strict=True):
            if factor is products.activation or not is_better_turned_in_tiles(products, target):
                _make_innermost(ir.Builder.before(op), factor.operand, loop)
        op = parts.commit()
    constant, exact = len(factors) == 1, len(factors) == 2 or generator_of(plan).needs_exact_encoding
    source = factors[0].operand.value
    is_outside = target.embedded and not isinstance(source.owner, tensor.PadOp) and not _family(source)
    if is_outside and constant and factors[0].is_stored_as(dot.activation):
        # Nothing reads past an element, so the caller's buffer needs no copy.
        return [_Wish(op, parts.inputs.index(factors[0].operand), None, exact, constant)]
    return [
        _Wish(op, parts.inputs.index(each.operand), _encoding(each, dot.activation), exact, constant)
        for each in factors
    ]


def _make_innermost(builder: ir.Builder, operand: Operand, loop: int) -> None:
    """Points the operand at a transposed copy, unless the loop indexes its last axis already."""
    indices, source = operand.map.results, operand.value
    order = sorted(range(len(indices)), key=lambda axis: indices[axis].dimension == loop)
    if order != sorted(order):
        sizes = [builders.size_of(builder, source, axis) for axis in order]
        operand.value = copy_kernel(
            builder, source, builders.empty(builder, sizes, source.shaped.element), order
        ).results[0]
        operand.map = ir.AffineMap.of(operand.map.dimension_count, [indices[axis] for axis in order])


def _encoding(activation: Factor, element: ir.IntegerType | ir.FloatType) -> Encoding | None:
    if isinstance(element, ir.FloatType):
        return None
    assert activation.range
    # Best with the zero point removed, as most producers then have nothing to add; else shifted just enough to fit.
    low, high = activation.range
    shift = max(element.limits[0] - low, 0) + min(element.limits[1] - high, 0)
    return Encoding(element, activation.offset + shift, activation.unsigned)


def _tied(op: ir.Operation) -> Iterator[ir.Value]:
    return (
        value
        for value in (*op.operands, *op.results)
        if isinstance(value.type, ir.TensorType) and not isinstance(value.owner, tensor.EmptyOp)
    )


def _pads_evenly(op: ir.Operation) -> bool:
    return not isinstance(op, tensor.PadOp) or pads_with_one_value(op)


def _family(start: ir.Value) -> list[ir.Value] | None:
    """None if something other than a kernel would see how the family is stored."""
    members, pending = {start: None}, [start]
    while pending:
        value = pending.pop()
        for op in (value.owner, *value.users):
            if isinstance(op, _TIES) and _pads_evenly(op):
                pending += [other for other in _tied(op) if other not in members]
                members |= dict.fromkeys(_tied(op))
            elif isinstance(op, kernel.FusedOp):
                if value is op.output or value in op.inputs[-1:]:
                    return None
            elif not (isinstance(op, tensor.DimOp) and op.index.constant is not None):
                return None
    return list(members)


def _private_copy(
    value: ir.Value, encoding: Encoding | None, copies: dict[tuple[ir.Value, Encoding | None], ir.Value]
) -> ir.Value:
    """A copy of the value that only dot products read. It is made before any padding, which then needs no copy."""
    if (value, encoding) not in copies:
        op = value.owner
        assert op
        builder = (
            ir.Builder.after(op) if isinstance(op, ir.Operation) else ir.Builder(op, op.first, value.users[0].location)
        )
        if isinstance(op, tensor.PadOp) and _pads_evenly(op):
            copy = builder.value(op.clone({op.source: _private_copy(op.source, encoding, copies)}))
        else:
            sizes = [builders.size_of(builder, value, axis) for axis in range(len(value.shape))]
            (copy,) = copy_kernel(builder, value, builders.empty(builder, sizes, value.shaped.element)).results
        copies[value, encoding] = copy
    return copies[value, encoding]


def _choose_block(family: list[ir.Value], target: Target) -> int | None:
    """Wide blocks if a kernel wants lines, and all can take them. Without blocks, a pixel's channels are lines too."""
    if target.embedded:
        return None
    kernels = {op for value in family for op in (value.owner, *value.users) if isinstance(op, kernel.FusedOp)}
    by_lines = [op for op in kernels if generator_of(Plan.of(op)).wants_lines]
    is_wide = by_lines and _can_block(family, target.wide_block) and all(map(_takes_wide_blocks, kernels))
    if is_wide and all(value.shape[-1] >= target.wide_block for value in family):
        return target.wide_block
    is_read_by_lines = any(value in op.inputs for op in by_lines for value in family)
    return target.block if not is_read_by_lines and _can_block(family, target.block) else None


def _takes_wide_blocks(op: kernel.FusedOp) -> bool:
    """With weights that arrive at run time, a tile of channels may start anywhere, and so could cross a block."""
    products = Products.of(KernelParts(op)) if Plan.of(op).dot else None
    return generator_of(Plan.of(op)).takes_wide_blocks and (not products or products.has_constant_weights)


def _can_block(family: list[ir.Value], block: int) -> bool:
    """Blocks pay where there are pixels to tile, and are possible where the last axis is always a kernel's channel."""
    if any(len(value.shape) < 3 or not value.shape[-1] or not ir.is_fixed(value.shape[-1]) for value in family):
        return False
    if all(math.prod(value.shape[1:-1]) == 1 for value in family):
        return False
    is_written_whole = wants_blocks = False
    for value in family:
        if isinstance(op := value.owner, kernel.FusedOp):
            is_written_whole |= bool(Plan.of(op).dot)
            wants_blocks |= generator_of(Plan.of(op)).wants_blocks
        elif not _keeps_blocks(op, block):
            return False
        for user, position in value.uses:
            if isinstance(user, kernel.FusedOp):
                generator, loop = generator_of(Plan.of(user)), user.indexing_maps[position].results[-1].dimension
                reduced = generator.sums_channels and position < len(user.inputs) - 1
                if loop is None or not (loop >= user.parallel_loops if reduced else loop == user.parallel_loops - 1):
                    return False
                wants_blocks |= generator.wants_blocks
    if not wants_blocks and all(len(v.shape) == 3 and not ir.is_fixed(*v.shape[:1]) for v in family):
        # Without blocks, the rows of all the samples are one long run of rows.
        return False
    # A few channels that only a contraction reads are denser side by side: a window's row is then one run.
    return all(value.shape[-1] % block == 0 for value in family) or is_written_whole or wants_blocks


def _keeps_blocks(op: object, block: int) -> bool:
    """Whether a tie moves only whole blocks of channels. What is inserted last may end inside one."""
    if isinstance(op, tensor.PadOp):
        return not any(amounts[axis] for amounts in (op.static_low, op.static_high) for axis in (0, -1))
    if not isinstance(op, tensor.ExtractSliceOp | tensor.InsertSliceOp) or len(op.source.shape) != len(op.result.shape):
        return False
    start, size, step = op.static_offsets[-1], op.static_sizes[-1], op.static_strides[-1]
    ends_well = isinstance(op, tensor.ExtractSliceOp) or size % block == 0 or start + size == op.result.shape[-1]
    return start >= 0 and start % block == 0 and step == 1 and ends_well


def _rewrite(function: ir.Operation, chosen: dict[ir.Value, Storage]) -> None:
    stored: dict[ir.Value, ir.Value] = {}
    replaced: list[ir.Operation] = []
    for op in list(function.walk()):
        if not any(value in chosen for value in (*op.operands, *op.results)):
            continue
        builder = ir.Builder.before(op)
        if isinstance(op, kernel.FusedOp):
            new = _rewrite_kernel(builder, op, chosen, stored)
        elif isinstance(op, tensor.DimOp):
            new = _rewrite_dim(builder, op, chosen[op.source], stored[op.source])
        else:
            new = _rewrite_tie(builder, op, chosen[op.results[0]], stored)
        if op.results and op.results[0] in chosen:
            stored[op.results[0]] = new
        elif op.results:
            op.results[0].replace_uses(new)
        replaced.append(op)
    for op in reversed(replaced):
        op.erase()
    ir.erase_dead_ops(function)


def _empty_like(builder: ir.Builder, like: ir.Value, storage: Storage) -> ir.Value:
    type = storage.type(like.shaped)
    dynamic = [builders.size_of(builder, like, axis) for axis, size in enumerate(like.shape) if size == ir.DYNAMIC]
    return builders.empty(builder, mixed.merge(type.shape, dynamic), type.element)


def _rewrite_kernel(
    builder: ir.Builder, op: kernel.FusedOp, chosen: dict[ir.Value, Storage], stored: dict[ir.Value, ir.Value]
) -> ir.Value:
    parts = KernelParts(op)
    for operand in (*parts.inputs, *parts.extras):
        if operand.value in chosen:
            chosen[operand.value].read(operand, stored[operand.value])
    if storage := chosen.get(op.results[0]) if op.results else None:
        storage.write(parts.output, op.epilogue.block, _empty_like(builder, op.output, storage))
    rebuilt = parts.rebuild()
    return rebuilt.results[0] if rebuilt.results else rebuilt.output


def _rewrite_dim(builder: ir.Builder, op: tensor.DimOp, storage: Storage, stored: ir.Value) -> ir.Value:
    assert op.index.constant is not None
    axis = int(op.index.constant)
    size = op.source.shape[axis]
    return as_value(
        builder, builders.size_of(builder, stored, axis + bool(axis and storage.block)) if size == ir.DYNAMIC else size
    )


def _rewrite_tie(builder: ir.Builder, op: ir.Operation, storage: Storage, stored: dict[ir.Value, ir.Value]) -> ir.Value:
    if isinstance(op, tensor.PadOp):
        low, high = ([first, *([0] if storage.block else []), *rest] for first, *rest in pad_amounts(op))
        return builders.pad(
            builder, stored[op.source], low, high, storage.fill(builder, *op.body.block.terminator.operands)
        )
    operands = [
        _empty_like(builder, value, storage) if isinstance(value.owner, tensor.EmptyOp) else stored.get(value, value)
        for value in op.operands
    ]
    type = storage.type(op.results[0].shaped)
    if isinstance(op, tensor.ExtractSliceOp):
        return builder.value(tensor.ExtractSliceOp(operands[0], result_type=type, **storage.slice(op).arguments()))
    if isinstance(op, tensor.InsertSliceOp):
        return builder.value(tensor.InsertSliceOp(operands[0], operands[1], **storage.slice(op).arguments()))
    return builder.value(op.create(operands, [type], op.attributes))
