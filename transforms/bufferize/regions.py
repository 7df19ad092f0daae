"""The conversions of kernels, linalg ops and control flow."""

from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.linalg import ops_gen as linalg
from qfuse.dialects.scf import ops_gen as scf
from qfuse.dialects.shaped import Slice
from qfuse.ir.core import SEGMENT_SIZES
from qfuse.transforms.bufferize import buffers
from qfuse.transforms.bufferize.buffers import is_tensor
from qfuse.transforms.bufferize.converter import Conversions, Converter
from qfuse.transforms.bufferize.placement import only_tests
from qfuse.transforms.bufferize.tensors import convert_reads


def _structured(converter: Converter, op: ir.Operation, builder: ir.Builder) -> None:
    """The last operands are the outputs. A linalg op updates them; a kernel takes only their shape."""
    convert_reads(converter, op, builder)
    count = len(op.operands) - len(op.results)
    inputs = [converter.buffer(builder, value) for value in op.operands[:count]]
    outputs = [converter.place.home(builder, result) for result in op.results]
    for init, output in zip(op.operands[count:], outputs, strict=True):
        if not isinstance(op, kernel.FusedOp):
            converter.write(builder, init, output)
    builder.add(op.create([*inputs, *outputs], [], op.attributes, [region.take() for region in op.regions]))


def _control_flow(converter: Converter, op: ir.Operation, builder: ir.Builder) -> None:
    """Each carried tensor has one buffer throughout, so the op stops carrying it."""
    place = converter.place
    results = [place.home(builder, result) for result in op.results if is_tensor(result)]
    inits = list(filter(is_tensor, op.operands))
    is_apart = isinstance(op, scf.WhileOp) and not only_tests(op)
    entering = [converter.memory.allocate(builder, init) for init in inits] if is_apart else results
    for init, target in zip(inits, entering, strict=False):
        converter.write(builder, init, target)
    # The second region of a while loop reads the results' buffers and writes the first region's.
    for region, (read, written) in zip(op.regions, ((entering, results), (results, entering)), strict=False):
        for block in region.blocks:
            if not isinstance(op, scf.ForallOp):
                place.exclusive.update(block.arguments)
            converter.enter(block, read)
            _leave(converter, block.terminator, written)
    new = builder.add(_without_tensors(op))
    for old, result in zip((result for result in op.results if not is_tensor(result)), new.results, strict=True):
        old.replace_uses(result)


def _leave(converter: Converter, terminator: ir.Operation, targets: Sequence[ir.Value]) -> None:
    builder = ir.Builder.before(terminator)
    if not isinstance(terminator, scf.InParallelOp):
        converter.assign(builder, list(filter(is_tensor, terminator.operands)), targets)
        builder.add(_without_tensors(terminator))
        converter.retire(terminator)
        return
    slices = [
        (op.operands[0], buffers.subview(builder, converter.place.homes[op.operands[1]], Slice.of(op), shape))
        for op in terminator.body.block
        if op not in converter.place.filled_in
        for shape in [op.operands[0].shape]
    ]
    converter.assign(builder, [source for source, _ in slices], [target for _, target in slices])
    for insertion in terminator.body.block:
        converter.retire(insertion)


def _without_tensors(op: ir.Operation) -> ir.Operation:
    """The op with its regions, less its tensor operands, which are the last of their kind, and its tensor results."""
    attributes = dict(op.attributes)
    if isinstance(segments := attributes.get(SEGMENT_SIZES), ir.DenseArray) and isinstance(op, scf.ForallOp):
        attributes[SEGMENT_SIZES] = ir.DenseArray(ir.I32, (*segments.values[:-1], 0))
    operands, results = ([value for value in values if not is_tensor(value)] for values in (op.operands, op.results))
    return op.create(operands, ir.types_of(results), attributes, [region.take() for region in op.regions])


CONVERSIONS: Conversions = {
    kernel.FusedOp: _structured,
    **{op: _structured for op in linalg.DIALECT.ops.values() if "outputs" in op.DEFINITION.operands},
    **dict.fromkeys((scf.ForOp, scf.ForallOp, scf.IfOp, scf.WhileOp), _control_flow),
}
