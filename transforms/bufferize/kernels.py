"""A function of kernels on tensors in; the same on buffers out, with no tensor left.

The new function takes its inputs, then a buffer for each output, then its state, and returns nothing.
Scalars travel in buffers of rank 0.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects import mixed
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.func import interface
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.kernel import convention
from qfuse.dialects.kernel import ops_gen as kernel
from qfuse.dialects.kernel.parts import kernels_in
from qfuse.dialects.memref import ops_gen as memref
from qfuse.dialects.scf import ops_gen as scf
from qfuse.dialects.shaped import Slice
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import empty
from qfuse.ir.core import SEGMENT_SIZES
from qfuse.transforms.bufferize import buffers
from qfuse.transforms.bufferize.placement import RESHAPES, Placement
from qfuse.transforms.bufferize.sizes import Sizes, as_value, pad_amounts


def bufferize_kernels(function: ir.Operation) -> None:
    assert isinstance(function, func.FuncOp)
    sizes = Sizes()
    _forget_shapes(function, sizes)
    _Bufferizer(sizes).convert_function(function)
    ir.erase_dead_ops(function)


def _is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType)


def _forget_shapes(function: ir.Operation, sizes: Sizes) -> None:
    """Removes the uses that need only a tensor's shape, so that each remaining use reads its elements."""
    for op in list(function.walk()):
        if isinstance(op, tensor.DimOp) and op.index.constant is not None:
            op.replace_with([as_value(ir.Builder.before(op), sizes.of(op.source)[int(op.index.constant)])])
    for op in kernels_in(function):
        if op.results and not isinstance(op.output.owner, tensor.EmptyOp):
            op.set_operand(
                len(op.operands) - 1, empty(ir.Builder.before(op), sizes.of(op.output), op.output.shaped.element)
            )
    ir.erase_dead_ops(function)


class _Bufferizer:
    """Converts ops in order. The tensor ops stay until the end, as their uses guide the placement."""

    def __init__(self, sizes: Sizes) -> None:
        self._sizes, self._place = sizes, Placement(sizes)
        self._obsolete: list[ir.Operation] = []
        self._retyped: list[Callable[[], None]] = []

    def convert_function(self, function: func.FuncOp) -> None:
        block, builder = (
            function.body.block,
            ir.Builder(function.body.block, function.body.block.first, function.location),
        )
        if len(function.body.blocks) != 1:
            raise function.error("cannot be compiled with more than one block")
        old_arguments, returned, state = list(block.arguments), block.terminator, convention.state_of(function)
        inputs, outputs = len(old_arguments) - len(state), len(returned.operands) - len(state)
        types = [_buffer_type(value, function) for value in (*old_arguments[:inputs], *returned.operands)]
        block.arguments = []
        arguments = [block.add_argument(type) for type in types]
        for old, new in zip(old_arguments, [*arguments[:inputs], *arguments[inputs + outputs :]], strict=True):
            if _is_tensor(old):
                self._place.homes[old] = new
                self._place.computed.add(old)
            else:
                old.replace_uses(new if isinstance(old.type, ir.MemRefType) else builder.value(memref.LoadOp(new, [])))
        for value, target in zip(returned.operands[:outputs], arguments[inputs:], strict=False):
            if _is_tensor(value):
                self._place.homes.setdefault(value, target)
        self._place.exclusive = {result for op in function.walk() for result in op.results if _starts_a_buffer(op)}

        self._convert_block(block)
        self._assign(ir.Builder.before(returned), returned.operands, arguments[inputs:])
        ir.Builder.before(returned).add(func.ReturnOp([]))
        returned.erase()
        for op in reversed(self._obsolete):
            op.erase()
        for retype in reversed(self._retyped):
            retype()
        function.function_type = ir.FunctionType(tuple(types), ())
        function.res_attrs = None
        function.arg_attrs = (
            *(ir.Dictionary(),) * (inputs + outputs),
            *(ir.Dictionary.of({interface.STATE: each}) for each in state),
        )

    def _convert_block(self, block: ir.Block) -> None:
        for op in block:
            if op is block.last:
                break
            if isinstance(op, scf.ForOp | scf.ForallOp | scf.ParallelOp | scf.IfOp | scf.WhileOp):
                self._control_flow(op, ir.Builder.before(op))
            elif type(op) in self._HANDLERS:
                self._HANDLERS[type(op)](self, op, ir.Builder.before(op))
            elif (op.results[:1] and op.results[0].constant is not None) or isinstance(op, tensor.EmptyOp):
                pass
            elif any(map(_is_tensor, (*op.operands, *op.results))):
                raise ir.Error(f"failed to bufferize operation '{op.name}'", op.location)
            self._place.passed.add(op)
            self._place.computed.update(op.results if not isinstance(op, tensor.EmptyOp) else ())

    def _buffer(self, builder: ir.Builder, value: ir.Value) -> ir.Value:
        """Where a value can be read."""
        if not _is_tensor(value):
            return value
        if value.constant is not None:
            type = ir.MemRefType(value.shape, value.shaped.element)
            return builder.value(kernel.ConstantOp(type, value=ir.DenseElements(value.shaped, value.constant)))
        return (
            self._place.fresh(builder, value) if isinstance(value.owner, tensor.EmptyOp) else self._place.homes[value]
        )

    def _copy(self, builder: ir.Builder, value: ir.Value, target: ir.Value) -> None:
        if not isinstance(value.owner, tensor.EmptyOp):
            buffers.copy(builder, self._buffer(builder, value), target)

    def _assign(self, builder: ir.Builder, values: Sequence[ir.Value], targets: Sequence[ir.Value]) -> None:
        """Copies all values at once: one that lies in a target is set aside before any target is written."""
        sources = [self._buffer(builder, value) for value in values]
        written = {
            buffers.root_of(target) for source, target in zip(sources, targets, strict=True) if source is not target
        }
        for index, (value, source, target) in enumerate(zip(values, sources, targets, strict=True)):
            if _is_tensor(value) and source is not target and buffers.root_of(source) in written:
                sources[index] = self._place.fresh(builder, value)
                buffers.copy(builder, source, sources[index])
        for source, target in zip(sources, targets, strict=True):
            if isinstance(source.type, ir.MemRefType):
                buffers.copy(builder, source, target)
            else:
                builder.add(memref.StoreOp(source, target, []))

    def _alias(self, builder: ir.Builder, op: ir.Operation, view: ir.Value) -> None:
        """Makes a view the op's result, unless that was promised elsewhere."""
        buffers.copy(builder, view, self._place.homes.setdefault(op.results[0], view))
        self._obsolete.append(op)

    def _kernel(self, op: kernel.FusedOp, builder: ir.Builder) -> None:
        for inner in op.walk():
            if isinstance(inner, tensor.ExtractOp):
                self._extract(inner, builder)
        if op.results:
            operands = [
                *(self._buffer(builder, value) for value in op.operands[:-1]),
                self._place.home(builder, op.results[0]),
            ]
            builder.add(op.create(operands, [], op.attributes, [region.take() for region in op.regions]))
            self._obsolete.append(op)

    def _extract(self, op: tensor.ExtractOp, builder: ir.Builder) -> None:
        load = memref.LoadOp(self._buffer(builder, op.tensor), op.indices)
        op.result.replace_uses(ir.Builder.before(op).value(load))
        self._obsolete.append(op)

    def _from_elements(self, op: ir.Operation, builder: ir.Builder) -> None:
        target = self._place.home(builder, op.results[0])
        for element, index in zip(op.operands, np.ndindex(*target.shape), strict=True):
            builder.add(memref.StoreOp(element, target, [as_value(builder, position) for position in index]))
        self._obsolete.append(op)

    def _pad(self, op: tensor.PadOp, builder: ir.Builder) -> None:
        (fill,) = op.body.block.terminator.operands
        if isinstance(fill.owner, arith.ConstantOp):
            fill = builder.value(fill.owner.clone())
        elif fill.owner is op.body.block or (
            isinstance(fill.owner, ir.Operation) and fill.owner.parent is op.body.block
        ):
            raise op.error("cannot be compiled unless it pads with one value")
        padded = self._place.home(builder, op.result)
        if op not in self._place.filled_in:
            self._copy(builder, op.source, self._place.interior(builder, op, padded))
        (low, static_low), (high, static_high) = map(mixed.split, pad_amounts(op))
        builder.add(kernel.FillHaloOp(padded, fill, low, high, static_low=static_low, static_high=static_high))
        self._obsolete.append(op)

    def _reshape(self, op: Any, builder: ir.Builder) -> None:
        if op in self._place.filled_in:
            self._obsolete.append(op)
            return
        if not op.source.shaped.is_static:
            raise op.error("cannot be compiled with dynamic sizes")
        source = self._buffer(builder, op.source)
        if not buffers.is_plain(source):
            source = self._place.fresh(builder, op.source)
            self._copy(builder, op.source, source)
        self._alias(builder, op, buffers.regroup(builder, source, op, op.result.shape))

    def _cast(self, op: tensor.CastOp, builder: ir.Builder) -> None:
        source = self._buffer(builder, op.source)
        type = ir.MemRefType(op.result.shape, source.shaped.element, buffers.layout_of(source))
        self._alias(builder, op, builder.value(memref.CastOp(source, type)))

    def _extract_slice(self, op: tensor.ExtractSliceOp, builder: ir.Builder) -> None:
        self._alias(
            builder, op, buffers.subview(builder, self._buffer(builder, op.source), Slice.of(op), op.result.shape)
        )

    def _insert_slice(self, op: tensor.InsertSliceOp, builder: ir.Builder) -> None:
        whole = self._place.home(builder, op.result)
        self._copy(builder, op.dest, whole)
        self._write_slice(op, builder, whole)

    def _write_slice(self, op: ir.Operation, builder: ir.Builder, whole: ir.Value) -> None:
        source = op.operands[0]
        if op not in self._place.filled_in:
            self._copy(builder, source, buffers.subview(builder, whole, Slice.of(op), source.shape))
        self._obsolete.append(op)

    def _control_flow(self, op: ir.Operation, builder: ir.Builder) -> None:
        """Each carried tensor has one buffer throughout, so the op stops carrying it."""
        results = [self._place.home(builder, result) for result in op.results if _is_tensor(result)]
        inits = [value for value in op.operands if _is_tensor(value)]
        entering = [self._place.fresh(builder, init) for init in inits] if isinstance(op, scf.WhileOp) else results
        for init, target in zip(inits, entering, strict=False):
            self._copy(builder, init, target)
        # The second region of a while loop reads the results' buffers and writes the first region's.
        flows = ((entering, results), (results, entering))
        for region, (read, written) in zip(op.regions, flows, strict=False):
            for block in region.blocks:
                arguments = [argument for argument in block.arguments if _is_tensor(argument)]
                self._place.homes.update(zip(arguments, read, strict=False))
                self._place.computed.update(arguments)
                self._place.exclusive.update(arguments)
                self._convert_block(block)
                self._leave(block.terminator, written)
        self._obsolete.append(op)
        self._replace_control_flow(op, builder)

    def _leave(self, terminator: ir.Operation, targets: Sequence[ir.Value]) -> None:
        builder = ir.Builder.before(terminator)
        if isinstance(terminator, scf.InParallelOp):
            for insertion in terminator.body.block:
                self._write_slice(insertion, builder, self._place.homes[insertion.operands[1]])
            return
        self._assign(builder, [value for value in terminator.operands if _is_tensor(value)], targets)
        builder.add(_without_tensors(terminator))
        self._obsolete.append(terminator)

    def _replace_control_flow(self, op: ir.Operation, builder: ir.Builder) -> None:
        new = builder.add(_without_tensors(op))
        for old, result in zip((result for result in op.results if not _is_tensor(result)), new.results, strict=True):
            old.replace_uses(result)

        def drop_tensor_arguments() -> None:
            for block in (block for region in new.regions for block in region.blocks):
                block.arguments = [argument for argument in block.arguments if not _is_tensor(argument)]
                for index, argument in enumerate(block.arguments):
                    argument.index = index

        self._retyped.append(drop_tensor_arguments)

    _HANDLERS: dict[type[ir.Operation], Callable[["_Bufferizer", Any, ir.Builder], None]] = {  # noqa: RUF012
        kernel.FusedOp: _kernel,
        tensor.ExtractOp: _extract,
        tensor.FromElementsOp: _from_elements,
        tensor.PadOp: _pad,
        tensor.CastOp: _cast,
        tensor.ExtractSliceOp: _extract_slice,
        tensor.InsertSliceOp: _insert_slice,
        **dict.fromkeys(RESHAPES, _reshape),
    }


def _without_tensors(op: ir.Operation) -> ir.Operation:
    """The op with its regions, less its tensor operands, which are the last of their kind, and its tensor results."""
    attributes = dict(op.attributes)
    if isinstance(segments := attributes.get(SEGMENT_SIZES), ir.DenseArray) and isinstance(op, scf.ForallOp):
        attributes[SEGMENT_SIZES] = ir.DenseArray(ir.I32, (*segments.values[:-1], 0))
    operands, results = ([value for value in values if not _is_tensor(value)] for values in (op.operands, op.results))
    return op.create(
        operands, [result.type for result in results], attributes, [region.take() for region in op.regions]
    )


def _starts_a_buffer(op: ir.Operation) -> bool:
    if isinstance(op, tensor.PadOp):
        return len(op.source.uses) == 1
    return isinstance(op, kernel.FusedOp | tensor.InsertSliceOp | scf.ForOp | scf.ForallOp)


def _buffer_type(value: ir.Value, function: ir.Operation) -> ir.MemRefType:
    type = value.type
    if isinstance(type, ir.UnrankedType) or (isinstance(type, ir.ShapedType) and not type.is_static):
        raise function.error(f"needs static shapes for its inputs and outputs, but has a '{type}'")
    if isinstance(type, ir.MemRefType):
        return type
    return ir.MemRefType(type.shape if isinstance(type, ir.ShapedType) else (), ir.element_type(type))
