"""A function of HLO ops in; linalg, tensor, scf and arith ops on plain numbers, and `tosa.rescale`, out."""

from collections.abc import Callable
from typing import Any

from qfuse import ir
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo import support
from qfuse.dialects.hlo.attributes import mnemonic
from qfuse.dialects.hlo.declarations import ELEMENTWISE
from qfuse.dialects.hlo.expansions import as_call, as_mhlo, expand_within, expansion_of
from qfuse.dialects.hlo.quantized import type_of
from qfuse.dialects.hlo.shapes import is_static, require
from qfuse.dialects.tensor.builders import reshape
from qfuse.transforms.common.signatures import update_signature
from qfuse.transforms.legalize.hlo import (
    attention_gen,
    contractions,
    control,
    folding,
    layout_rules_gen,
    loops,
    movement,
    reciprocals_gen,
    reductions,
    rules_gen,
    sinking,
)
from qfuse.transforms.legalize.hlo.channels import choose_layouts
from qfuse.transforms.legalize.hlo.lookups import read_tables_as_stored
from qfuse.transforms.legalize.hlo.phases import split_transposed_convolutions

_LAYOUTS = ir.Patterns(
    folding.PATTERNS, layout_rules_gen.PATTERNS, attention_gen.PATTERNS, reciprocals_gen.PATTERNS, sinking.PATTERNS
)
_Table = dict[type[ir.Operation], Callable[[ir.Rewriter, Any], ir.Replacement]]
_FIRST: _Table = {
    mhlo.ConvolutionOp: contractions.convolution,
    mhlo.DotGeneralOp: contractions.dot_general,
    mhlo.ReduceOp: reductions.reduce,
    mhlo.ReduceWindowOp: reductions.reduce_window,
    mhlo.GatherOp: movement.gather,
}
_OTHERS: _Table = {
    **{mhlo.DIALECT.ops[f"mhlo.{name}"]: loops.map_elements for name in ELEMENTWISE},
    mhlo.IotaOp: loops.iota,
    mhlo.ReshapeOp: lambda builder, op: reshape(builder, op.operand, op.result.shape),
    mhlo.TransposeOp: movement.rearrange,
    mhlo.BroadcastInDimOp: movement.rearrange,
    mhlo.ReverseOp: movement.reverse,
    mhlo.SliceOp: movement.static_slice,
    mhlo.PadOp: movement.pad,
    mhlo.ConcatenateOp: movement.concatenate,
    mhlo.DynamicSliceOp: movement.dynamic_slice,
    mhlo.DynamicUpdateSliceOp: movement.dynamic_update_slice,
}


def rename(module: ir.Operation) -> None:
    support.check(module)
    for op in list(module.walk()):
        if op.name.startswith("stablehlo."):
            old, op = op, ir.Builder.before(op).add(as_mhlo(op, mnemonic(op), op.operands))
            old.replace_with(op.results)
        if isinstance(op, mhlo.CompositeOp):
            op.replace_with(ir.Builder.before(op).add(as_call(op)).results)


def _require_static(function: ir.Operation) -> None:
    for op in filter(support.is_hlo, function.walk()):
        require(op, is_static(op), "tensors whose sizes follow from those of the model's inputs")


def expand(function: ir.Operation) -> None:
    _require_static(function)
    expand_within(function.regions[0].block)
    for op in function.walk():
        for value in op.defined_values:
            if type := type_of(value):
                value.type = ir.with_element(value.type, type.storage)
    for op in function.walk():
        if isinstance(op, mhlo.BitcastConvertOp) and op.operand.type == op.result.type:
            op.replace_with(op.operands)
        elif isinstance(op, mhlo.ConstantOp):
            op.value = ir.DenseElements(op.result.shaped, op.value.array)
    update_signature(function)
    ir.erase_dead_ops(function)


def _require_expanded(function: ir.Operation) -> None:
    _require_static(function)
    for op in function.walk():
        require(op, not expansion_of(op), "-hlo-legalize-quant-to-int to have run")


def propagate_layouts(function: ir.Operation) -> None:
    _require_expanded(function)
    ir.rewrite_greedily(function, _LAYOUTS)
    if choose_layouts(function):
        ir.rewrite_greedily(function, _LAYOUTS)


def lower(function: ir.Operation) -> None:
    _require_expanded(function)
    split_transposed_convolutions(function)
    first, others = (
        ir.Patterns(ir.Patterns.of(dict.fromkeys(table, loops.if_empty)), ir.Patterns.of(table))
        for table in (_FIRST, _OTHERS)
    )
    # Sums and lookups go first, while they can still see how their operands were widened.
    ir.rewrite_greedily(function, first)
    read_tables_as_stored(function)
    ir.convert(
        function,
        ir.ConversionTarget(illegal=support.DIALECTS),
        ir.Patterns(rules_gen.PATTERNS, others, control.PATTERNS),
    )
    ir.erase_dead_ops(function)
