"""Refuses the attributes of TOSA and HLO ops that would change a result, and that nothing here reads."""

import re

from qfuse import ir
from qfuse.dialects.hlo import support

# Undeclared attributes that change no value. By MLIR's rule, neither does one with a dialect's prefix.
_NEEDLESS = re.compile(r"_.*|.*\..*|name|result_layout|xla_shape|known_(non)?expanding_dimensions")
# Their other attributes are for the function that they call.
_CALLS = ("custom_call", "composite")
# One product for each pair of elements, in the types named. It is what qfuse does if they are those of the tensors.
_PLAIN_ALGORITHM = (
    r"[^<]*<lhs_precision_type={},rhs_precision_type={},accumulation_type={},"
    r"lhs_component_count=1,rhs_component_count=1,num_primitive_operations=1,allow_imprecise_accumulation=\w+>"
)


def refuse_ignored_attributes(module: ir.Operation) -> None:
    ops = (op for op in module.walk() if support.is_hlo(op) or op.name.startswith("tosa."))
    found = {
        f"'{op.name}' with {name} = {str(value)[:200]}": op.location
        for op in ops
        for name, value in op.attributes.items()
        if not _is_honoured(op, name)
    }
    if found:
        raise ir.Error(f"unsupported: {', '.join(list(found)[:20])}", next(iter(found.values())))


def _is_honoured(op: ir.Operation, name: str) -> bool:
    if name == "compare_type" and name in op.DEFINITION.attrs:
        element = ir.element_type(op.operands[0].type)
        is_number = isinstance(element, ir.IntegerType) and element != ir.I1
        return not is_number or getattr(op, name) != ("SIGNED" if getattr(element, "unsigned", False) else "UNSIGNED")
    if name == "algorithm" and op.name.endswith(".dot_general"):
        # The specification's own tests give one to a product of integers, and expect the exact result.
        if not isinstance(ir.element_type(op.results[0].type), ir.FloatType):
            return True
        types = (re.escape(str(ir.element_type(value.type))) for value in (*op.operands, *op.results))
        return bool(re.fullmatch(_PLAIN_ALGORITHM.format(*types), str(op.attributes[name]).replace(" ", "")))
    if name == "result_accuracy":
        return "<DEFAULT>" in str(op.attributes[name])
    return name in op.DEFINITION.attrs or op.name.endswith(_CALLS) or bool(_NEEDLESS.fullmatch(name))
