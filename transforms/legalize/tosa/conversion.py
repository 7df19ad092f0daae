"""A function of TOSA operators in; linalg, tensor and arith ops out. `tosa.apply_scale` stays whole."""

from qfuse import ir
from qfuse.transforms.legalize.tosa import operators, rules_gen
from qfuse.transforms.rescale import to_linalg


def lower_tosa(function: ir.Operation) -> None:
    # Shapes are read by their users' patterns, and die with them.
    target = ir.ConversionTarget(illegal=["tosa"], legal=["tosa.apply_scale", "tosa.const_shape"])
    ir.convert(function, target, ir.Patterns(rules_gen.PATTERNS, operators.PATTERNS, to_linalg.PATTERNS))
    ir.erase_dead_ops(function)
