"""What the known targets of `custom_call` mean."""

import re

from qfuse import ir
from qfuse.dialects.quant.grid import Grid, is_fake_quant


def is_shape_assertion(op: ir.Operation) -> bool:
    return getattr(op, "call_target_name", None) == "shape_assertion" and bool(op.operands) and not op.results


def assert_shapes(op: ir.Operation, holds: ir.Array, *sizes: ir.Array) -> list[ir.Array]:
    """A constraint on the symbolic sizes of a JAX export. Its message refers to the other operands as {0}, {1}, ..."""
    if all(ir.agree(ir.integer(each), 1) for each in holds.flat):
        return []
    message, texts = op.attributes.get("error_message"), {f"{{{index}}}": str(size) for index, size in enumerate(sizes)}
    text = message.value if isinstance(message, ir.StringAttr) else "the shapes of the inputs do not fit the model"
    raise ir.Error(re.sub(r"\{[0-9]+\}", lambda found: texts.get(found[0], found[0]), text), op.location)


def run_custom_call(op: ir.Operation, *operands: ir.Array) -> list[ir.Array]:
    if is_fake_quant(op) and operands:
        grid = Grid.of(op)
        return [grid.levels(operands[0]) * grid.scale]
    if not is_shape_assertion(op):
        raise op.error("has operands or results that its target does not take")
    return assert_shapes(op, *operands)
