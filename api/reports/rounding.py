"""Says whose answer a model is held to, and how each of its layers rounds."""

from collections.abc import Sequence

from qfuse import ir
from qfuse.api.reports.layers import SourceModel
from qfuse.dialects.quant import ops_gen as quant
from qfuse.dialects.quant.grid import is_fake_quant

_REFERENCES = {
    "litert": "LiteRT's reference kernels",
    "tflm": "TensorFlow Lite Micro",
    "onnx": "the ONNX operators' definitions",
    "graphdef": "TensorFlow's kernels",
}
# For MLIR text, by the dialects in it.
_SPECIFICATIONS = {
    "tosa": "the TOSA 1.0 specification",
    "tfl": _REFERENCES["litert"],
    **dict.fromkeys(("stablehlo", "mhlo", "chlo", "tf"), "the StableHLO specification"),
}
_RESCALES = {
    "DOUBLE_ROUND": "A fixed-point product that rounds twice.",
    **dict.fromkeys(("SINGLE_ROUND", "INEXACT_ROUND"), "A fixed-point product that rounds once, with ties up."),
}
_WITHIN_A_STEP = "Within one step of dequantize, compute, quantize."
_BY_MNEMONIC = {
    "qcast": "Divides by the scale, and rounds with ties to even.",
    "fake_quant": "Rounds to levels in float32, as TensorFlow's kernel for this op does.",
    "round_nearest_even": "Rounds floats, with ties to even.",
    "round_nearest_afz": "Rounds floats, with ties away from zero.",
}


def reference_of(format: str, reference: str, module: ir.Operation) -> str:
    if format != "mlir":
        return _REFERENCES[reference if format == "tflite" else format]
    dialects = {op.name.partition(".")[0] for op in module.walk()}
    found = dict.fromkeys(name for dialect, name in _SPECIFICATIONS.items() if dialect in dialects)
    return " and ".join(found) or "MLIR's definitions of its ops"


def roundings(source: SourceModel) -> dict[str, str]:
    """A sentence for each layer. Layers that compute exactly on plain integers are left out."""
    ops: dict[ir.Location, list[ir.Operation]] = {}
    for op in source.function.walk():
        if not op.has(ir.Trait.CONSTANT):
            ops.setdefault(op.location, []).append(op)
    return {str(layer): found for place, layer in source.layers.items() if (found := _rounding(ops[place]))}


def _rounding(ops: Sequence[ir.Operation]) -> str:
    if named := dict.fromkeys(filter(None, map(_named_rounding, ops))):
        return " ".join(named)
    if not any(_has(ir.FloatType, op.results) for op in ops) or all(isinstance(op, quant.DcastOp) for op in ops):
        return ""
    sources = (value.owner for op in ops for value in op.operands)
    if any(isinstance(source, quant.DcastOp) or is_fake_quant(source) for source in sources):
        return "Reads quantized values: in integers where it can be, within one step of its float definition."
    return "In floats, to nearest."


def _named_rounding(op: ir.Operation) -> str | None:
    dialect, _, mnemonic = op.name.partition(".")
    if op.name.startswith("tf.Uniform"):
        return _WITHIN_A_STEP
    if mode := getattr(op, "rounding_mode", None):
        return _RESCALES.get(mode)
    if mnemonic in _BY_MNEMONIC or not _has(ir.QuantizedType, (*op.operands, *op.results)):
        return _BY_MNEMONIC.get(mnemonic)
    if dialect != "tfl":
        return _WITHIN_A_STEP if dialect in ("stablehlo", "mhlo") else None
    if _has(ir.FloatType, op.results) and len(op.operands) > 1:
        return "Hybrid: quantized weights with float values."
    if getattr(op, "micro", False):
        return "Multiply rows by weights. Rescale." if mnemonic == "fully_connected" else "Micro's own fixed point."
    return op.__doc__


def _has(kind: type[ir.Type], values: Sequence[ir.Value]) -> bool:
    return any(isinstance(ir.element_type(value.type), kind) for value in values)
