"""Checks that a module keeps to its TOSA target. Each op reports its first fault, in mlir-opt's words."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from qfuse import ir
from qfuse.dialects.arith.semantics import width_of
from qfuse.dialects.tosa import elements
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.dialects.tosa.profiles import EXTENSIONS, ROUNDING_EXTENSIONS, SUPPORT
from qfuse.transforms.legalize.tosa.target import TargetEnv

_FLOATS = ("f32", "f16", "bf16", "f8E4M3FN", "f8E5M2")
_LEVELS = {
    "8k": dict(MAX_RANK=6, MAX_KERNEL=8192, MAX_STRIDE=8192, MAX_SCALE=256, MAX_LOG2_SIZE=31, MAX_TENSOR_LIST_SIZE=64),
}


def validate(
    module: ir.Operation, strict_op_spec_alignment: bool, allow_invalid_op_datatype_combinations: bool
) -> None:
    target, errors = TargetEnv.of(module), list[ir.Error]()
    for op in module.walk():
        if not op.name.startswith("tosa.") or type(op) is ir.Operation:
            continue
        faults = itertools.chain(
            _element_faults(op, unsigned=isinstance(op, tosa.RescaleOp) and not strict_op_spec_alignment),
            _profile_faults(op, target) if strict_op_spec_alignment else (),
            () if allow_invalid_op_datatype_combinations else _combination_faults(op),
            _operand_faults(op, target),
            (f"failed level check{fault}" for fault in _level_faults(op, target)),
            _rounding_faults(op, target),
            _rescale_faults(op) if strict_op_spec_alignment and isinstance(op, tosa.RescaleOp) else (),
        )
        errors += map(op.error, itertools.islice(faults, 1))
    ir.raise_all(errors)


def _element_faults(op: ir.Operation, unsigned: bool) -> Iterator[str]:
    legal = [*_FLOATS, *(f"i{width}" for width in (1, 4, 8, 16, 32, 48, 64)), *(("ui8", "ui16", "ui32") * unsigned)]
    for value in (*op.operands, *op.results):
        element = ir.element_type(value.type)
        if str(element) not in legal and not isinstance(element, ir.OpaqueType):
            yield f"is not profile-aligned: element type '{element}' is not legal"


def _combination(op: ir.Operation) -> tuple[str, ...]:
    fields = SUPPORT[type(op)].fields.split()
    types = (op.attributes.get(name) if name in op.DEFINITION.attrs else op.group(name)[0].type for name in fields)
    return tuple(str(ir.element_type(type)).replace("ui", "i") for type in types if isinstance(type, ir.Type))


def _requirement(op: ir.Operation) -> str | None:
    if type(op) in SUPPORT:
        return dict(SUPPORT[type(op)].combinations()).get(_combination(op))
    if op.regions or op.name.startswith("tosa.variable"):
        return "controlflow" if op.regions else "variable"
    return None if isinstance(op, tosa.ConstShapeOp | tosa.ApplyScaleOp | tosa.YieldOp) else "shape"


def _profile_faults(op: ir.Operation, target: TargetEnv) -> Iterator[str]:
    if not (requirement := _requirement(op)):
        return
    names = requirement.replace("|", "+").split("+")
    if not target.enables(requirement):
        quantifier = "any of " if "|" in requirement else "all of " if "+" in requirement else ""
        yield f"illegal: requires {quantifier}[{', '.join(names)}] but not enabled in target"
    for profile in filter(None, map(EXTENSIONS.get, names)):
        if not target.enables(profile):
            yield f"illegal: requires [{profile}] to work with but not enabled in target"


def _combination_faults(op: ir.Operation) -> Iterator[str]:
    if type(op) in SUPPORT and _requirement(op) is None:
        support, actual = SUPPORT[type(op)], _combination(op)
        nearest = max(dict(support.combinations()), key=lambda types: sum(map(str.__eq__, types, actual)))
        yield (
            "illegal: operation operand/result data types did not align with any profile or extension,"
            f" got ({','.join(actual)}), did you mean ({','.join(nearest)})? These are of {support.fields}"
        )


def _operand_faults(op: ir.Operation, target: TargetEnv) -> Iterator[str]:
    if type(op) in SUPPORT and target.enables("pro_int") and not target.enables("dynamic"):
        for name in SUPPORT[type(op)].constant.split():
            if op.group(name)[0].constant is None:
                position = list(op.DEFINITION.operands).index(name)
                yield f"expected compile time resolvable constant, but got variable value for operand #{position}"


def _level_faults(op: Any, target: TargetEnv) -> Iterator[str]:
    if not (limits := _LEVELS.get(target.level)):
        return
    for role, values in (("operand", op.operands), ("result", op.results)):
        for type in (value.type for value in values):
            if isinstance(type, ir.UnrankedType):
                yield ": unranked tensor"
            if not isinstance(type, ir.TensorType):
                continue
            if type.rank > limits["MAX_RANK"]:
                yield f": {role} rank(shape) <= MAX_RANK"
            if not type.is_static:
                if target.version == "1.0":
                    yield f": {role} shape dimension cannot be dynamic when targeting TOSA specification version 1.0"
            elif type.size * math.ceil(width_of(type) / 8) >= 2 ** limits["MAX_LOG2_SIZE"]:
                yield f": {role} tensor size (in bytes) <= (1 << MAX_LOG2_SIZE - 1)"
    if len(op.operands) > limits["MAX_TENSOR_LIST_SIZE"]:
        yield f" for MAX_TENSOR_LIST_SIZE: {next(iter(op.DEFINITION.operands))}"
    for what, amount, limit in _window_amounts(op):
        if amount > limits[limit]:
            yield f": {what} <= {limit}"


def _window_amounts(op: Any) -> Iterator[tuple[str, int, str]]:
    for name in ("kernel", "stride", "pad", "out_pad"):
        for amount in getattr(op, name, ()):
            yield name.removeprefix("out_"), amount, "MAX_STRIDE" if name == "stride" else "MAX_KERNEL"
    if "weight" in op.DEFINITION.operands:
        sizes = op.weight.shape[:2] if isinstance(op, tosa.DepthwiseConv2dOp) else op.weight.shape[1:-1]
        for back, (axis, kernel) in enumerate((("x", "KW"), ("y", "KH"), ("d", "KD"))[: len(sizes)], 1):
            if isinstance(op, tosa.TransposeConv2dOp):
                yield kernel, sizes[-back], "MAX_KERNEL"
            else:
                yield f"dilation_{axis} * {kernel}", sizes[-back] * op.dilation[-back], "MAX_KERNEL"
    if isinstance(op, tosa.ResizeOp) and op.scale.constant is not None:
        for axis, (unit, step) in zip("yx", op.scale.constant.reshape(2, 2).tolist(), strict=True):
            yield f"scale_{axis}_n/scale_{axis}_d", unit // step, "MAX_SCALE"


def _rounding_faults(op: ir.Operation, target: TargetEnv) -> Iterator[str]:
    if isinstance(op, tosa.RescaleOp):
        extension = ROUNDING_EXTENSIONS.get(op.rounding_mode)
        if extension and not target.enables(extension):
            yield f"failed attribute check: rounding_mode = {op.rounding_mode} requires extension [{extension}]"


def _rescale_faults(op: tosa.RescaleOp) -> Iterator[str]:
    source, result = elements.integer_type(op.input), elements.integer_type(op.output)
    rules = {
        "scale32 is not allowed with 48-bit input.": op.scale32 and source == ir.I48,
        "DOUBLE_ROUND is only allowed with scale32=true.": op.rounding_mode == "DOUBLE_ROUND" and not op.scale32,
        "input and output cannot be both unsigned.": op.input_unsigned and op.output_unsigned,
        "i32 output type is not allowed with unsigned input.": result == ir.I32 and op.input_unsigned,
        f"{source} input type is not allowed with unsigned output.": source.width >= 32 and op.output_unsigned,
        f"{source} input type cannot be unsigned.": source.width >= 32 and op.input_unsigned,
        "i32 output type cannot be unsigned.": result == ir.I32 and op.output_unsigned,
    }
    return (message for message, broken in rules.items() if broken)
