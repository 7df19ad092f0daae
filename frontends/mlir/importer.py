"""MLIR text in, a verified module out, whose first function is the one to run, specialized to its inputs' shapes."""

from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects.func import interface
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.expansions import as_call
from qfuse.dialects.hlo.support import is_hlo
from qfuse.dialects.kernel.convention import state_of
from qfuse.dialects.registry import DIALECTS
from qfuse.frontends.bfloat16 import is_bfloat16, widen_bfloat16
from qfuse.frontends.files import Contents
from qfuse.frontends.mlir.attributes import refuse_ignored_attributes
from qfuse.frontends.mlir.names import exported_names, port_names
from qfuse.frontends.mlir.tosa_control import lower_tosa_control
from qfuse.frontends.options import ImportOptions
from qfuse.frontends.sizes import InputSizes, import_function
from qfuse.transforms.bufferize.buffers import is_buffer
from qfuse.transforms.bufferize.values import lmhlo_to_tensors
from qfuse.transforms.common.inline import inline_calls
from qfuse.transforms.common.symbols import erase_dead_symbols, symbol_table
from qfuse.transforms.shapes.ranks import ANY_RANK
from qfuse.transforms.shapes.specialize import check_limits, is_open, needs_specializing, specialize


def recognizes(data: Contents) -> bool:
    """Bytecode and UTF-16 count, so that they are refused by name."""
    return data[:4] == b"ML\xefR" or any(data.find("func.func".encode(code)) >= 0 for code in ("utf-8", "utf-16-le"))


def import_model(data: Contents, file: str, options: ImportOptions) -> ir.Operation:
    if options.outputs is not None:
        raise ir.Error("MLIR text has no tensor names for `outputs` to choose from", ir.Location(file))
    module = ir.parse(ir.decode_text(data, file), DIALECTS, file, free_sizes=False)
    function = _keep_entry(module, options.entry, ir.Location(file))
    _read_window_calls(module)
    ir.verify(module)
    refuse_ignored_attributes(module)
    for op in module.walk():
        for value in (*op.operands, *op.results):
            check_limits(op, value.type)
    lower_tosa_control(module, function)
    if options.input_shapes is not None or needs_specializing(module):
        for op in [op for op in module.walk() if op.name.endswith("hlo.composite")]:
            op.replace_with(ir.Builder.before(op).add(as_call(op)).results)
        inline_calls(module)
    is_copied = any(map(is_open, function.function_type.inputs))
    return import_function(options, file, lambda sizes: _sized(module.clone() if is_copied else module, sizes))


def _sized(module: ir.Operation, sizes: InputSizes) -> ir.Operation:
    function = interface.entry_function(module)
    declared, states = function.function_type, [value.array.shape for value in state_of(function)]
    count = len(declared.inputs) - len(states)
    sizes.check_count(count, function.location)
    is_given, attrs = sizes.given() is not None if count else False, function.arg_attrs
    names = port_names(function, "inputs", attrs or [ir.Dictionary()] * len(declared.inputs))
    shapes = [
        sizes.add(name, _declared_shape(type, sizes))
        for name, type in zip(names or interface.names_of(attrs, count, "input"), declared.inputs[:count], strict=False)
    ]
    if is_given or needs_specializing(module):
        _specialize(module, function, [*shapes, *states], sizes.unknowns)
    # The interpreter knows what lmhlo means only through mhlo.
    lmhlo_to_tensors(module)
    function.arg_attrs = _describe(function, "inputs", attrs, declared.inputs, function.function_type.inputs)
    function.res_attrs = _describe(
        function, "outputs", function.res_attrs, declared.results, function.function_type.results
    )
    users = (op for op in module.walk() if any(map(is_bfloat16, (*op.operands, *op.results))))
    if all(is_hlo(op) or op.name.startswith("func.") for op in users) and any(map(is_hlo, module.walk())):
        widen_bfloat16(module)
    return module


def _read_window_calls(module: ir.Operation) -> None:
    """JAX writes a `reduce_window` whose window has free sizes as a custom call that names its body."""
    for op in list(module.walk()):
        if getattr(op, "call_target_name", None) == "stablehlo.dynamic_reduce_window":
            names = getattr(op.attributes.get("called_computations"), "items", ())
            callee = symbol_table(module).get(getattr(next(iter(names), None), "name", ""))
            if not isinstance(callee, func.FuncOp) or len(callee.body.blocks) != 1 or len(op.operands) < 7:
                raise op.error("expects a window, and a function to call")
            body = callee.body.clone({})
            body.block.end_with(mhlo.ReturnOp(body.block.terminator.operands))
            window = mhlo.DynamicReduceWindowOp(op.operands, ir.types_of(op.results), body=body)
            op.replace_with(ir.Builder.before(op).add(window).results)


def _declared_shape(type: ir.Type, sizes: InputSizes) -> list[int]:
    """A rank that is unknown is 1, unless a shape is given."""
    if isinstance(type, ir.UnrankedType):
        return [-1] * len([1] if (given := sizes.given()) is None else given)
    return [max(size, -1) for size in getattr(type, "shape", ())]


def _keep_entry(module: ir.Operation, name: str | None, location: ir.Location) -> func.FuncOp:
    """Puts the entry first, and erases the functions that it never calls, which may hold anything."""
    symbols = symbol_table(module).items() if module.regions and module.regions[0].blocks else ()
    functions = {name: op for name, op in symbols if isinstance(op, func.FuncOp) and op.regions and op.body.blocks}
    entry, block = _choose_entry(functions, name, location), module.regions[0].block
    block.insert(entry.detach(), block.first)
    for function in functions.values():
        function.attributes["sym_visibility"] = ir.StringAttr("private")
    del entry.attributes["sym_visibility"]
    erase_dead_symbols(module)
    return entry


def _choose_entry(functions: dict[str, func.FuncOp], name: str | None, location: ir.Location) -> func.FuncOp:
    public = [op for op in functions.values() if op.attributes.get("sym_visibility") != ir.StringAttr("private")]
    if name is None and "main" not in functions and len(candidates := public or list(functions.values())) == 1:
        return candidates[0]
    functions = {alias: op for op in functions.values() for alias in exported_names(op)} | functions
    if (name or "main") not in functions:
        raise ir.Error(f"choose an entry from the module's functions: {list(functions)}", location)
    return functions[name or "main"]


def _specialize(
    module: ir.Operation, function: func.FuncOp, shapes: Sequence[tuple[int, ...]], unknowns: ir.Unknowns
) -> None:
    def fix_sizes_if(needed: bool, reason: str) -> None:
        if needed and unknowns.typical:
            raise ir.NeedsFixedSize(reason, unknowns.typical)

    values = [*function.body.block.arguments, *(result for op in function.walk() for result in op.results)]
    fix_sizes_if(
        any(isinstance(value.type, ir.UnrankedType) for value in function.body.block.arguments), "a rank is unknown"
    )
    fix_sizes_if(any(map(is_buffer, values)), "it works on buffers")
    specialize(function, shapes)
    results = (result for op in function.walk() for result in op.results)
    fix_sizes_if(
        any(is_open(result.type) for result in results), "it has sizes that do not follow from those of its inputs"
    )
    ir.verify(module)


def _describe(
    function: func.FuncOp,
    side: str,
    attrs: Sequence[ir.Dictionary] | None,
    declared: Sequence[ir.Type],
    actual: Sequence[ir.Type],
) -> tuple[ir.Dictionary, ...] | None:
    """Adds names, and the sizes that were free, to the attributes of the arguments or of the results."""
    attrs = attrs or [ir.Dictionary()] * len(declared)
    names, described = port_names(function, side, attrs), []
    for index, (each, before, after) in enumerate(zip(attrs, declared, actual, strict=True)):
        entries = dict(each.entries)
        if names:
            entries[interface.NAME] = ir.StringAttr(names[index])
        if is_open(before) and isinstance(after, ir.ShapedType):
            sizes = getattr(before, "shape", [-1] * after.rank)
            entries[interface.FREE_SHAPE] = ir.DenseArray(ir.I64, tuple(max(size, -1) for size in sizes))
        if isinstance(before, ir.UnrankedType):
            entries[ANY_RANK] = ir.UNIT
        described.append(ir.Dictionary.of(entries))
    return tuple(described) if any(each.entries for each in described) else None
