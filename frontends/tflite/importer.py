"""The bytes of a .tflite file in, a verified module of tfl ops out."""

from collections.abc import Mapping, Sequence

from qfuse import ir
from qfuse.dialects.builtin import ops_gen as builtin
from qfuse.dialects.func import interface
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.frontends.files import Contents
from qfuse.frontends.options import ImportOptions
from qfuse.frontends.sizes import InputSizes, import_function
from qfuse.frontends.tflite.graph import Function, GraphBuilder, retyped
from qfuse.frontends.tflite.operators import check_support
from qfuse.frontends.tflite.reader import File, Signature, Subgraph


def import_model(data: Contents, file: str, options: ImportOptions, external: Mapping[str, Contents]) -> ir.Operation:
    parsed = File(data, file, external)
    entry = _checked_entry(parsed, options)

    def build(sizes: InputSizes) -> ir.Operation:
        module = builtin.ModuleOp(body=ir.Region(ir.Block()))
        module.body.block.insert(_function(parsed, entry, sizes, options))
        ir.erase_dead_ops(module)
        ir.verify(module)
        return module

    return import_function(options, file, build)


def _checked_entry(file: File, options: ImportOptions) -> Signature:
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
    for _, port in (*entry.inputs, *entry.outputs):
        if port.is_complex:
            raise port.error("complex inputs and outputs are not supported")
    if options.input_shapes is not None and len(options.input_shapes) != len(entry.inputs):
        raise ir.Error(f"expected a shape for each of the {len(entry.inputs)} inputs", file.location)
    return entry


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


def _distinct(names: Sequence[str], prefix: str) -> list[str]:
    """Files that were stripped of their names have the empty one throughout."""
    return list(names) if len(set(names)) == len(names) and all(names) else [f"{prefix}{i}" for i in range(len(names))]


def _function(file: File, entry: Signature, sizes: InputSizes, options: ImportOptions) -> func.FuncOp:
    block, inputs, names = ir.Block(), [], _distinct([name for name, _ in entry.inputs], "input")
    for name, (_, tensor) in zip(names, entry.inputs, strict=True):
        shape = sizes.add(name, interface.free_shape(tensor.shape, tensor.signature), stored=tensor.shape)
        if 0 in tensor.checked_shape([size for size in shape if not isinstance(size, ir.FreeSize)]):
            raise tensor.error(f"an input cannot have the empty shape {list(shape)}")
        inputs.append((tensor, block.add_argument(ir.TensorType(shape, tensor.element))))
    free_inputs = [interface.free_shape(value.shape, tensor.signature) for tensor, value in inputs]
    shared = Function(file, block, options.reference == "tflm", 8 * file.size + 2**20)
    builder = ir.Builder(block, location=file.location)
    graph = GraphBuilder(shared, builder, entry.subgraph)
    graph.build(inputs)
    builder.location = file.location
    outputs = [graph.value(tensor) for _, tensor in entry.outputs]
    for (_, tensor), value in zip(entry.outputs, outputs, strict=True):
        if 0 in value.shape:
            raise tensor.error(f"an output cannot have the empty shape {list(value.shape)}")

    free_outputs = [value.shape for value in outputs]
    if any(-1 in shape for shape in free_inputs):
        free_outputs = [
            interface.free_shape(shape, tensor.signature)
            for (_, tensor), shape in zip(entry.outputs, free_outputs, strict=True)
        ]
    arg_attrs = list(map(interface.port, names, free_inputs))
    res_attrs = list(map(interface.port, _distinct([name for name, _ in entry.outputs], "output"), free_outputs))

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
        function_type=ir.function_type_of(block.arguments, outputs),
        arg_attrs=tuple(arg_attrs),
        res_attrs=tuple(res_attrs),
        body=ir.Region(block),
    )
    function.location = file.location
    function.attributes |= {interface.UNORDERED: ir.UNIT} if file.signatures else {}
    return function
