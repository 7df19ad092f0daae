"""MLIR text in, a verified module out, whose first function is the one to run."""

from qfuse import ir
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.registry import DIALECTS
from qfuse.frontends.options import ImportOptions


def recognizes(data: bytes) -> bool:
    return b"func.func" in data


def import_model(data: bytes, file: str, options: ImportOptions) -> ir.Operation:
    if options.outputs is not None:
        raise ir.Error("MLIR text has no tensor names for `outputs` to choose from", ir.Location(file))
    module = ir.parse(data.decode("utf-8-sig", "surrogateescape"), DIALECTS, file)
    ir.verify(module)
    block = module.regions[0].block
    functions = {op.sym_name: op for op in block if isinstance(op, func.FuncOp) and op.body.blocks}
    name = options.entry or (next(iter(functions)) if len(functions) == 1 else "main")
    if name not in functions:
        raise ir.Error(f"choose an entry from the module's functions: {list(functions)}", ir.Location(file))
    block.insert(functions[name].detach(), block.first)
    return module
