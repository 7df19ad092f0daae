"""Emits scalar ops, on scalars or on vectors of them. Nothing here calls a library, traps, or is left undefined."""

from collections.abc import Callable, Sequence
from typing import Any

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Function, Value, constant, element_name, like
from qfuse.backends.cpu.codegen.instructions import wide_product
from qfuse.backends.cpu.targets import Target
from qfuse.dialects.arith.trace import Scalar
from qfuse.transforms.analysis.ranges import Ranges
from qfuse.transforms.rescale.to_arith import scale

_BINARY = dict(
    addi="add",
    subi="sub",
    muli="mul",
    andi="and",
    ori="or",
    xori="xor",
    addf="fadd",
    subf="fsub",
    mulf="fmul",
    divf="fdiv",
)
_INTRINSICS = dict(
    maxsi="smax", minsi="smin", maxui="umax", minui="umin", maximumf="maximum", minimumf="minimum", maxnumf="maxnum",
    minnumf="minnum", absf="fabs", sqrt="sqrt", copysign="copysign", ctpop="ctpop", fma="fma",
)  # fmt: skip
_CASTS = dict(
    extsi="sext",
    extui="zext",
    trunci="trunc",
    extf="fpext",
    truncf="fptrunc",
    sitofp="sitofp",
    uitofp="uitofp",
    bitcast="bitcast",
)
_SHIFTS = dict(shli="shl", shrsi="ashr", shrui="lshr")
_DIVISIONS = dict(divsi="sdiv", divui="udiv", remsi="srem", remui="urem")


class ScalarEmitter:
    """`ranges` lets it leave out the guards that cannot matter."""

    def __init__(self, code: Function, target: Target, ranges: Ranges) -> None:
        self.code, self._target, self.ranges = code, target, ranges

    def emit(self, op: ir.Operation, operands: Sequence[Value], lanes: int) -> Value:
        code, name, element = self.code, op.name.partition(".")[2], element_name(op.results[0].type)
        if (number := op.results[0].constant) is not None:
            return constant(number.item(), element, lanes)
        if (size := op.results[0].known) is not None:
            return code.splat(code.resize(code.integer(size.item()), element), lanes)
        if name == "subi" and (number := op.operands[1].constant) is not None:
            # LLVM's code generator gathers constants only across additions.
            return code.binary("add", operands[0], -int(number) % 2 ** operands[0].bits)
        if name in _BINARY:
            return code.binary(_BINARY[name], *operands)
        if name in _INTRINSICS:
            return code.overloaded(_INTRINSICS[name], *operands)
        if name in _CASTS:
            return code.cast(_CASTS[name], operands[0], element)
        method: Callable[..., Value] | None = getattr(
            self, "_shift" if name in _SHIFTS else "_divide" if name in _DIVISIONS else f"_{name}", None
        )
        if method is None or not op.name.startswith(("arith.", "math.", "builtin.", "tosa.", "kernel.")):
            raise op.error("cannot be compiled")
        return method(op, *operands)

    def _unrealized_conversion_cast(self, op: ir.Operation, value: Value) -> Value:
        return self.code.cast("bitcast", value, element_name(op.results[0].type))

    def _index_cast(self, op: ir.Operation, value: Value) -> Value:
        return self.code.resize(value, element_name(op.results[0].type), unsigned=op.name.endswith("ui"))

    _index_castui = _index_cast

    def _fptosi(self, op: ir.Operation, value: Value) -> Value:
        converted = self.code.cast(op.name.partition(".")[2], value, element_name(op.results[0].type))
        return self.code.pure(f"freeze {converted}", converted.element, converted.lanes)

    _fptoui = _fptosi

    def _cmpi(self, op: Any, lhs: Value, rhs: Value) -> Value:
        return self.code.binary(f"{op.name[-1]}cmp {op.predicate}", lhs, rhs)

    _cmpf = _cmpi

    def _select(self, _: ir.Operation, condition: Value, if_true: Value, if_false: Value) -> Value:
        return self.code.select(condition, if_true, if_false)

    def _negf(self, _: ir.Operation, value: Value) -> Value:
        return self.code.pure(f"fneg {value}", value.element, value.lanes)

    def _absi(self, _: ir.Operation, value: Value) -> Value:
        return self.code.overloaded("abs", value, constant(0, "i1"))

    def _ctlz(self, op: ir.Operation, value: Value) -> Value:
        return self.code.overloaded(op.name.partition(".")[2], value, constant(0, "i1"))

    _cttz = _ctlz

    def _shift(self, op: ir.Operation, value: Value, amount: Value) -> Value:
        """A shift by the width or more leaves no bit of the value."""
        code, opcode = self.code, _SHIFTS[op.name.partition(".")[2]]
        if self.ranges.of(op.operands[1]).within((0, value.bits - 1)):
            return code.binary(opcode, value, amount)
        shifted = code.binary(opcode, value, code.overloaded("umin", amount, value.bits - 1))
        return (
            shifted
            if opcode == "ashr"
            else code.select(code.binary("icmp ult", amount, value.bits), shifted, like(0, value))
        )

    def _divide(self, op: ir.Operation, top: Value, bottom: Value) -> Value:
        """Division by 0 gives 0, and the one that overflows wraps around."""
        code, opcode = self.code, _DIVISIONS[op.name.partition(".")[2]]
        if self.ranges.of(op.operands[1]).low > 0:
            return self._quotient(opcode, top, bottom)
        by_zero = unusual = code.binary("icmp eq", bottom, 0)
        special = like(0, top)
        if opcode.startswith("s"):
            unusual = code.binary("or", by_zero, code.binary("icmp eq", bottom, -1))
            special = code.binary("mul", top, bottom) if opcode == "sdiv" else special
        return code.select(unusual, special, self._quotient(opcode, top, code.select(unusual, like(1, top), bottom)))

    def _quotient(self, opcode: str, top: Value, bottom: Value) -> Value:
        """No vector unit divides integers. In float64 a 32-bit quotient is exact, whichever way that rounds."""
        code = self.code
        if top.lanes < 4 or self._target.embedded or top.bits > 32 or not bottom.name.startswith("%"):
            return code.binary(opcode, top, bottom)
        sign = opcode[0]
        real = code.binary("fdiv", *(code.cast(f"{sign}itofp", value, "double") for value in (top, bottom)))
        quotient = code.cast(f"fpto{sign}i", real, top.element)
        return quotient if opcode.endswith("div") else code.binary("sub", top, code.binary("mul", quotient, bottom))

    def _to_integer(self, kind: str, value: Value) -> Value:
        """`kind` is roundeven, floor, ceil or trunc. Without an instruction, adding 2^23 drops the fraction."""
        code = self.code
        if self._target.float_scale:
            return code.overloaded(kind, value)
        magnitude, huge = code.overloaded("fabs", value), 2.0 ** {16: 10, 32: 23, 64: 52}[value.bits]
        whole = code.binary("fsub", code.binary("fadd", magnitude, huge), huge)
        whole = code.select(code.binary("fcmp olt", magnitude, huge), whole, magnitude)
        if kind != "roundeven":
            exact, whole = (magnitude, whole) if kind == "trunc" else (value, code.overloaded("copysign", whole, value))
            overshot = code.binary("fcmp olt" if kind == "ceil" else "fcmp ogt", whole, exact)
            whole = code.select(overshot, code.binary("fadd", whole, 1 if kind == "ceil" else -1), whole)
        return code.overloaded("copysign", whole, value)

    def _floor(self, op: ir.Operation, value: Value) -> Value:
        return self._to_integer(op.name.partition(".")[2], value)

    _ceil = _trunc = _roundeven = _floor

    def _round(self, _: ir.Operation, value: Value) -> Value:
        just_below_half = 0.5 - 2.0 ** -{16: 12, 32: 25, 64: 54}[value.bits]
        nudge = self.code.overloaded("copysign", like(just_below_half, value), value)
        return self._to_integer("trunc", self.code.binary("fadd", value, nudge))

    def _apply_scale(self, op: Any, value: Value, multiplier: Value, shift: Value) -> Value:
        """As `-tosa-to-arith` spells it, unless 32 bits will do."""
        code = self.code
        small = self.ranges.of(op.operands[1]).low >= 0 and self.ranges.of(op.operands[2]).within((32, 62))
        if small and value.bits == multiplier.bits == 32:
            scaled = self._scale_down(value, multiplier, code.resize(shift, "i32"), op.rounding_mode == "DOUBLE_ROUND")
            return code.resize(scaled, element_name(op.results[0].type))
        builder = ir.Builder(block := ir.Block(each.type for each in op.operands))
        x, factor, amount = (Scalar(builder, argument) for argument in block.arguments)
        result = scale(x, factor, amount & 63, op.rounding_mode == "DOUBLE_ROUND").to(op.output.type)
        emitted = dict(zip(block.arguments, (value, multiplier, shift), strict=True))
        for step in block:
            emitted[step.results[0]] = self.emit(step, [emitted[each] for each in step.operands], value.lanes)
        return emitted[result.value]

    def _scale_down(self, value: Value, multiplier: Value, shift: Value, twice: bool) -> Value:
        """A shift of 32 or more needs only the product's bits from 31 up, so the rounding shift is one of 32 bits."""
        code, target = self.code, self._target
        is_native = target.native and value.lanes == target.lanes
        if is_native and target.high_halves:
            high = code.intrinsic(target.high_halves[twice], value, value, multiplier)
        else:
            product = wide_product(code, self._target, value, multiplier)
            high = code.resize(code.binary("lshr", code.binary("add", product, 2**30 * twice), 31), "i32")
        if twice:
            high = code.binary("add", high, code.binary("ashr", value, 31))
        if is_native and target.rounding_shift:
            return code.intrinsic(target.rounding_shift, value, high, code.binary("sub", like(31, shift), shift))
        halves = code.binary("ashr", high, code.binary("sub", shift, 32))
        return code.binary("ashr", code.binary("add", halves, 1), 1)

    def _high_product(self, op: Any, value: Value, multiplier: Value) -> Value:
        code, target = self.code, self._target
        if op.dropped == 31 and target.high_halves and target.native and value.lanes == target.lanes:
            return code.intrinsic(target.high_halves[0], value, value, multiplier)
        return code.resize(code.binary("ashr", wide_product(code, target, value, multiplier), op.dropped), "i32")

    def _float_scale(self, _: ir.Operation, value: Value, high: Value, low: Value, offset: Value) -> Value:
        x = self.code.cast("sitofp", value, "float")
        return self._floor_of_fma(
            x, high, offset if low == like(0, low) else self.code.overloaded("fma", x, low, offset)
        )

    def _bits_scale(self, _: ir.Operation, value: Value, slope: Value, offset: Value) -> Value:
        return self._floor_of_fma(self.code.cast("bitcast", value, "float"), slope, offset)

    def _floor_of_fma(self, x: Value, slope: Value, offset: Value) -> Value:
        """The caller has set the rounding mode to round down."""
        scaled, result = self.code.overloaded("fma", x, slope, offset), Value("", "i32", x.lanes)
        return self.code.intrinsic(f"lrint.{result.suffix}.{scaled.suffix}", result, scaled)
