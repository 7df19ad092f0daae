"""The windows of TOSA's convolutions and pools, as their attributes give them."""

from typing import Any

from qfuse.dialects.arrays.geometry import Window, WindowAxis


def window_of(op: Any) -> Window:
    if "kernel" in op.DEFINITION.attrs:
        return list(map(WindowAxis, op.kernel, op.stride, op.pad[0::2], op.pad[1::2]))
    size = op.weight.shape[:2] if op.name == "tosa.depthwise_conv2d" else op.weight.shape[1:-1]
    return list(map(WindowAxis, size, op.stride, op.pad[0::2], op.pad[1::2], [1] * len(size), op.dilation))


def window_attributes(window: Window) -> dict[str, Any]:
    """Those that pools and convolutions share."""
    pad = tuple(amount for axis in window for amount in (axis.low, axis.high))
    return dict(pad=pad, stride=tuple(axis.stride for axis in window))
