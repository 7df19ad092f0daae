"""A function whose arguments have known sizes in; the same with the sizes of all its values known out."""

from qfuse import ir
from qfuse.backends.interpreter.evaluator import Evaluator
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo import support
from qfuse.dialects.hlo.attributes import mnemonic
from qfuse.dialects.hlo.custom_calls import assert_shapes, is_shape_assertion
from qfuse.dialects.hlo.expansions import dimension_size, refine
from qfuse.dialects.hlo.shapes import STRUCTURAL, is_static, require
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.ir import limits
from qfuse.transforms.common.signatures import update_signature
from qfuse.transforms.shapes.arithmetic import fold_sizes


def refine_shapes(function: ir.Operation) -> None:
    for op in function.regions[0].block:
        _refine(op)
    update_signature(function)
    ir.erase_dead_ops(function)
    support.check(function)


def _refine(op: ir.Operation) -> None:
    if isinstance(op, tensor.CastOp) and getattr(op.operands[0].type, "is_static", False):
        return op.replace_with(op.operands)
    if isinstance(op, mhlo.OptimizationBarrierOp):
        return op.replace_with(op.operands)
    if isinstance(op, mhlo.GetTupleElementOp) and isinstance(source := op.operand.owner, mhlo.TupleOp):
        require(op, 0 <= op.index < len(source.inputs), "the index of an element")
        return op.replace_with([source.inputs[op.index]])
    if is_shape_assertion(op):
        known = [array for value in op.operands if (array := value.known) is not None]
        if len(known) == len(op.operands):
            assert_shapes(op, *known)
            op.erase()
        return
    _refine_regions(op)
    if support.is_hlo(op) and mnemonic(op) not in STRUCTURAL:
        _fold_sizes(refine(op))


def _refine_regions(op: ir.Operation) -> None:
    if isinstance(op, mhlo.WhileOp):
        for values in (op.cond.block.arguments, op.body.block.arguments, op.results):
            for value, initial in zip(values, op.inputs, strict=True):
                value.type = initial.type
    for inner in (inner for block in op.blocks for inner in block):
        _refine(inner)
    if isinstance(op, mhlo.WhileOp | mhlo.IfOp | mhlo.CaseOp):
        first, *others = (region.block.terminator.operands for region in op.regions)
        sources = (op.operands if isinstance(op, mhlo.WhileOp) else first, *others)
        types = set(map(ir.types_of, sources))
        require(op, len(types) == 1, "shapes that do not depend on which way the program goes")
        for result, type in zip(op.results, types.pop(), strict=True):
            result.type = type


def _fold_sizes(op: ir.Operation) -> None:
    """Works out the short lists of integers from which shapes are made."""
    if len(op.results) != 1 or not op.operands or not is_static(op):
        return
    type = op.results[0].shaped
    if not isinstance(type.element, ir.IntegerType | ir.IndexType) or not type.is_fixed or type.size > limits.RANK:
        return
    known = [array for value in op.operands if (array := value.constant) is not None]
    if isinstance(op, mhlo.GetDimensionSizeOp):
        op.replace_with([dimension_size(ir.Builder.before(op), op)])
    elif len(known) == len(op.operands) and not op.regions:
        op.replace_with([Tensor.of(ir.Builder.before(op), Evaluator().apply(op, known)[0], type.element).value])
    elif sizes := fold_sizes(op):
        op.replace_with([Tensor.of(ir.Builder.before(op), sizes[0], type.element).value])
