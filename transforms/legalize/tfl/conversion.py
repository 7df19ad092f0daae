"""A module of tfl ops on quantized types in; TOSA and linalg on their storage integers out."""

from qfuse import ir
from qfuse.dialects.linalg.builders import elementwise
from qfuse.dialects.scf import ops_gen as scf
from qfuse.dialects.tfl import definitions
from qfuse.dialects.tfl.formats import Format
from qfuse.dialects.tosa.builders import constant
from qfuse.transforms.common import signatures
from qfuse.transforms.common.constants import tabulate
from qfuse.transforms.legalize.tfl import padding_gen, rules_gen


class _Lowering:
    """Ops work on uint8 as int8, less 128. Conversions cancel, except where a function or a region starts or ends."""

    def __init__(self) -> None:
        self._held: dict[ir.Value, ir.Value] = {}

    def operator(self, op: ir.Operation, rewriter: ir.Rewriter) -> ir.Replacement:
        operands = [(self._hold(rewriter, value), value.known) for value in map(rewriter.converted, op.operands)]
        results = definitions.apply(op, rewriter, operands)
        tabulate(rewriter)
        return [self._store(rewriter, result.value) if result.format.offset else result.value for result in results]

    def _hold(self, builder: ir.Builder, stored: ir.Value) -> ir.Value:
        if stored.shaped.element != ir.UI8:
            return stored
        if stored.constant is not None:
            return constant(builder, Format(ir.UI8).hold(stored.constant), ir.I8)
        return self._held.get(stored) or elementwise(builder, [stored], ir.I8, lambda value: value.to(ir.I8) ^ -128)

    def _store(self, builder: ir.Builder, held: ir.Value) -> ir.Value:
        stored = elementwise(builder, [held], ir.UI8, lambda value: (value ^ -128).to(ir.UI8))
        self._held[stored] = held
        return stored


def lower_tfl(module: ir.Operation) -> None:
    types = ir.TypeConverter(ir.storage_type)
    target = ir.ConversionTarget(["tfl"], illegal_if=lambda op: signatures.needs_conversion(op, types, ("scf",)))
    patterns = ir.Patterns(rules_gen.PATTERNS, signatures.PATTERNS)
    patterns.on(*definitions.DEFINITIONS)(_Lowering().operator)
    patterns.on(*scf.DIALECT.ops.values())(signatures.convert_operands_and_results)
    ir.erase_dead_ops(module)
    ir.convert(module, target, patterns, types)
    ir.erase_dead_ops(module)


def fold_padding(module: ir.Operation) -> None:
    ir.rewrite_greedily(module, padding_gen.PATTERNS)
