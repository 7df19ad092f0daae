"""The bytes of a .tflite file in, a verified module of tfl ops out."""

import contextlib
from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects.builtin import ops_gen as builtin
from qfuse.dialects.func import interface
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.frontends.options import ImportOptions
from qfuse.frontends.tflite.batching import BatchProof
from qfuse.frontends.tflite.graph import Function, GraphBuilder, retyped
from qfuse.frontends.tflite.operators import check_support
from qfuse.frontends.tflite.reader import File, Signature, Subgraph, Tensor

Shapes = Sequence[tuple[int, ...]]

# A free height or length is stored as 1, which may be too small for the model's windows. These are tried next.
_STAND_IN_SIZES = (32, 256)


def recognizes(data: bytes) -> bool:
    return data[4:8] == b"TFL3"


def import_model(data: bytes, file: str, options: ImportOptions) -> ir.Operation:
    function = _import_function(File(data, file), options)
    module = builtin.ModuleOp(body=ir.Region(ir.Block()))
    module.body.block.insert(function)
    ir.erase_dead_ops(module)
    ir.verify(module)
    return module


def _import_function(file: File, options: ImportOptions) -> func.FuncOp:
    entry = _entry(file, options.entry)
    check_support(file, entry.subgraph, options.reference == "tflm")
    _refuse_shared_variables(file, entry)
    if options.outputs is not None:
        tensors = entry.subgraph.tensors
        known = (
            {each.name: each for each in tensors} | {f"#{each.index}": each for each in tensors} | dict(entry.outputs)
        )
        if missing := [name for name in options.outputs if name not in known]:
            raise ir.Error(f"the model has no tensor named {', '.join(map(repr, missing))}", file.location)
        entry = entry._replace(outputs=[(name, known[name]) for name in options.outputs])
    if options.input_shapes is not None:
        if len(options.input_shapes) != len(entry.inputs):
            raise ir.Error(f"expected a shape for each of the {len(entry.inputs)} inputs", file.location)
        return _function(file, entry, options.input_shapes, options)
    stored = [tensor.shape for _, tensor in entry.inputs]
    try:
        return _function(file, entry, stored, options)
    except ir.Error:
        for size in _STAND_IN_SIZES:
            shapes = [_free_shape(tensor, tensor.shape, size, first_axis=1) for _, tensor in entry.inputs]
            with contextlib.suppress(ir.Error):
                if shapes != stored:
                    return _function(file, entry, shapes, options)
        raise


def _entry(file: File, name: str | None) -> Signature:
    signatures = file.signatures
    if name is None and not signatures:
        return file.subgraph(0).as_signature()
    if name is None and len(signatures) == 1:
        return next(iter(signatures.values()))
    if (name or "main") not in signatures:
        raise ir.Error(f"choose an entry from the model's signatures: {list(signatures)}", file.location)
    return signatures[name or "main"]


def _refuse_shared_variables(file: File, entry: Signature) -> None:
    """Each signature is compiled by itself, so it would not see what another one assigns."""

    def uses(graph: Subgraph, name: str) -> bool:
        return any(operator.name == name for operator in graph.operators)

    others = {signature.subgraph for signature in file.signatures.values()} - {entry.subgraph}
    if uses(entry.subgraph, "READ_VARIABLE") and any(uses(other, "ASSIGN_VARIABLE") for other in others):
        raise ir.Error("variables that another signature assigns are not supported", file.location)


def _free_shape(tensor: Tensor, shape: tuple[int, ...], free: int = -1, first_axis: int = 0) -> tuple[int, ...]:
    """The shape, with `free` for each size that the tensor's signature leaves open."""
    if len(tensor.signature) != len(shape):
        return shape
    return tuple(
        free if axis >= first_axis and tensor.signature[axis] == -1 else size for axis, size in enumerate(shape)
    )


def _port(name: str, shape: tuple[int, ...]) -> ir.Dictionary:
    free = {interface.FREE_SHAPE: ir.DenseArray(ir.I64, shape)} if -1 in shape else {}
    return ir.Dictionary.of({interface.NAME: ir.StringAttr(name), **free})


def _distinct(names: Sequence[str], prefix: str) -> list[str]:
    """Files that were stripped of their names have the empty one throughout."""
    return list(names) if len(set(names)) == len(names) and all(names) else [f"{prefix}{i}" for i in range(len(names))]


def _function(file: File, entry: Signature, shapes: Shapes, options: ImportOptions) -> func.FuncOp:
    block, inputs = ir.Block(), []
    for (_, tensor), shape in zip(entry.inputs, shapes, strict=True):
        if 0 in tensor.checked_shape(shape):
            raise tensor.error(f"an input cannot have the empty shape {list(shape)}")
        inputs.append((tensor, block.add_argument(ir.TensorType(shape, tensor.element))))
    free_inputs = [_free_shape(tensor, value.shape) for tensor, value in inputs]
    shared = Function(file, block, options.reference == "tflm", BatchProof(block.arguments), 8 * len(file.data) + 2**20)
    builder = ir.Builder(block, location=file.location)
    graph = GraphBuilder(shared, builder, entry.subgraph)
    graph.build(inputs)
    builder.location = file.location
    outputs = [graph.value(tensor) for _, tensor in entry.outputs]
    for (_, tensor), value in zip(entry.outputs, outputs, strict=True):
        if 0 in value.shape:
            raise tensor.error(f"an output cannot have the empty shape {list(value.shape)}")

    only_batch_is_free = all(shape[:1] == (-1,) and -1 not in shape[1:] for shape in free_inputs)
    batchwise = inputs and only_batch_is_free and shared.batches.holds_for(outputs)
    free_outputs = [value.shape for value in outputs]
    if batchwise:
        free_outputs = [(-1, *shape[1:]) for shape in free_outputs]
    elif any(-1 in shape for shape in free_inputs):
        free_outputs = [
            _free_shape(tensor, shape) for (_, tensor), shape in zip(entry.outputs, free_outputs, strict=True)
        ]
    arg_attrs = list(map(_port, _distinct([name for name, _ in entry.inputs], "input"), free_inputs))
    res_attrs = list(map(_port, _distinct([name for name, _ in entry.outputs], "output"), free_outputs))

    for variable in shared.stateful:
        assert variable.initial and variable.current and isinstance(variable.initial.owner, tfl.PseudoConstOp)
        outputs.append(retyped(builder, variable.current, variable.initial.type))
        arg_attrs.append(
            ir.Dictionary.of(
                {interface.NAME: ir.StringAttr(variable.name), interface.STATE: variable.initial.owner.value}
            )
        )
        res_attrs.append(ir.Dictionary())
    builder.add(func.ReturnOp(outputs))
    function = func.FuncOp(
        sym_name="main",
        function_type=ir.FunctionType(*(tuple(value.type for value in side) for side in (block.arguments, outputs))),
        arg_attrs=tuple(arg_attrs),
        res_attrs=tuple(res_attrs),
        body=ir.Region(block),
    )
    function.location = file.location
    flags = {interface.UNORDERED: file.signatures, interface.BATCHWISE: batchwise}
    function.attributes.update({name: ir.UNIT for name, holds in flags.items() if holds})
    return function
