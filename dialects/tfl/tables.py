"""Tables of unary functions, with an entry for each held integer of the input, from the least."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from qfuse import ir, system
from qfuse.dialects.math.semantics import round_half_away
from qfuse.dialects.tfl import fixed_point
from qfuse.dialects.tfl.fixed_point import Multiplier, multiply, saturate, shift_right
from qfuse.dialects.tfl.formats import INT16, Format, require

Curve = Callable[[Any], Any]


def libm(name: str, values: ir.Array) -> Any:
    """A float32 function of the C library, as LiteRT calls it. NumPy's last bit can move an entry."""
    function = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((name, system.c_library()))
    return np.array(list(map(function, values.tolist())), np.float32)


def steps(source: Format) -> ir.Array:
    """Each held integer, less the zero point."""
    low, high = source.limits
    return np.arange(low, high + 1) - source.zero_point


def reals(source: Format) -> ir.Array:
    return np.float32(source.scale) * steps(source).astype(np.float32)


def stored(out: Format, whole_steps: Any) -> Any:
    return np.nan_to_num(whole_steps + np.float32(out.zero_point)).clip(*out.limits)


def sampled(curve: Curve, source: Format, out: Format) -> Any:
    """8 bits: the curve at each input. 16 bits: lines between 513 points."""
    if source.held == ir.I16:
        return interpolated(curve, np.float32, source.scale, source.zero_point, out.scale)
    return stored(out, round_half_away(curve(reals(source)) * (1 / np.float32(out.scale))))


def interpolated(curve: Curve, real: type[Any], scale: float, zero_point: int, out_scale: float) -> Any:
    """Each point is moved by half the error that its line would have in the middle."""
    low, high = (real(scale) * real(limit - zero_point) for limit in INT16.limits)
    step, gain = (high - low) / 512, 65536 / (real(out_scale) * 32767 + real(out_scale) * 32768)
    points = low + np.arange(513, dtype=real) * step
    values = curve(points) * gain
    rounded = round_half_away(values[:-1])
    error = round_half_away((values[1:] + rounded) / 2) - round_half_away(curve(points[:-1] + step / 2) * gain)
    knots = np.append(rounded - round_half_away(error / 2), round_half_away(curve(np.array([high])) * gain))
    knots = np.nan_to_num(knots).clip(*INT16.limits).astype(np.int64)
    slopes = np.diff(knots).astype(np.int16).astype(np.int64)
    return (knots[:-1, None] + ((slopes[:, None] * np.arange(128) + 64) >> 7)).reshape(-1).astype(np.int16)


@functools.cache
def _logistic_knots() -> Any:
    """The logistic function at steps of 1/24 in Q0.16, raised by half the sag of the lines between them."""
    below, middle, above = (65536 / (1 + np.exp(-(np.arange(256) + offset) / 24)) for offset in (-0.5, 0, 0.5))
    return np.append(np.round(middle + (middle - (below + above) / 2) / 2)[:-1], 65535).astype(np.int64)


def s_curve_16(is_tanh: bool, multiplier: int, shift: int) -> Any:
    """LOGISTIC or TANH on int16, in Q0.15. `multiplier / 2^shift` brings the input to steps of 1 / (3 * 4096)."""
    value, bits = (steps(INT16) * multiplier + ((1 << shift) >> 1)) >> shift, 8 if is_tanh else 9
    whole, fraction = np.divmod(abs(value), 1 << bits)
    knots, knot = _logistic_knots(), np.minimum(whole, 254)
    line = (knots[knot] << bits) + fraction * (knots[knot + 1] - knots[knot])
    if is_tanh:
        upper = np.where(whole < 255, line, 0xFFFF << 8) - (1 << 23)
        return np.where(value >= 0, upper + 128, 127 - upper) >> 8
    upper = np.where(whole < 255, line, 0x7FFF << 10)
    return np.where(value >= 0, upper + 512, (1 << 25) - upper + 511) >> 10


def s_curve_input(is_tanh: bool, scale: float) -> tuple[int, int]:
    """The multiplier and the shift of `s_curve_16`."""
    power = power_of_two(scale)
    if power == -12 or (is_tanh and power == -11):
        return 3 << (power + 12), 0
    require(2**-40 < scale < 2, "needs an input scale between 2^-40 and 2")
    shift = next((shift for shift in range(31) if scale * 3 * 4096 * 2**shift > 32767 / 2), 31)
    return int(scale * 3 * 4096 * 2**shift), shift


def power_of_two(scale: float) -> int | None:
    """The exponent of a scale that the reference takes for a power of two."""
    exponent = float(np.log2(scale))
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


def micro_s_curve(is_tanh: bool, source: Format, out: Format) -> Any:
    """LOGISTIC or TANH on int8 in TensorFlow Lite Micro, which goes through Q4.27."""
    multiplier, value = Multiplier.of(source.scale * 2**27), steps(source)
    radius = int(15 * 2.0 ** (27 - multiplier.exponent.item()))
    scaled = multiplier.on_array(value)
    if is_tanh:
        result = shift_right(fixed_point.tanh(scaled, 4, 31), 24)
    else:
        result = shift_right(fixed_point.logistic(scaled, 4, 31), 23) - 128
    return np.select([value <= -radius, value >= radius], out.limits, result.clip(*out.limits))


def hard_swish(real: type[Any], source: Format, out: Format) -> Any:
    """The value times a gate that rises from 0 at -3 to 1 at 3, both in 16 bits. Scales are divided in `real`."""
    value, fine_scale = steps(source) << 7, real(source.scale) / 128
    to_output, to_gate = (Multiplier.of(fine_scale / real(scale)) for scale in (out.scale, 3 / 32768))
    require(to_output.exponent <= 0, "needs an output scale above 1/128 of the input's")

    def times(value: ir.Array, multiplier: Multiplier) -> Any:
        return multiply(value, saturate(multiply(multiplier.significand, 1, 16), 15), 15)

    rise = int(min(to_gate.exponent.item(), 31))
    if rise > 0:
        gate = saturate(times(saturate(value << (rise - 1), 15), to_gate) * 2, 15)
    else:
        gate = shift_right(times(value, to_gate), -rise)
    product = ((gate + 2**15) >> 1) * times(value, to_output)
    return stored(out, shift_right(np.sign(product) * (abs(product) >> 15), to_output.right_shift))


def inverse_sqrt(source: Format, out: Format) -> Any:
    """RSQRT on int8. Zero gives the greatest value, and so do negative inputs, on which the reference fails."""
    value = steps(source)
    significand, shift = fixed_point.inverse_sqrt(np.maximum(value, 2))
    inverse = np.where(value > 1, multiply(significand, 1 << (20 - shift)), 2**20)
    to_output = Multiplier.of(1 / (np.sqrt(source.scale) * out.scale))
    result = to_output._replace(exponent=np.maximum(to_output.exponent - 20, -31)).on_array(inverse)
    return np.where(value > 0, stored(out, result), out.limits[1])
