"""ONNX's Fourier transforms."""

from qfuse.dialects.arrays import fourier, movement
from qfuse.dialects.arrays.geometry import window as sliding
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.frontends.onnx.indexing import counting
from qfuse.frontends.onnx.layers import windows_along
from qfuse.frontends.traced import Operators

OPERATORS = Operators()


def _number(x: Tensor, given: Tensor | int, what: str) -> int:
    return x.counted(x.integers([given] if isinstance(given, int) else given, what), 1, what)[0]


def _forward(x: Tensor, onesided: int) -> Tensor:
    return fourier.transform(x, x.shape[-2] // 2 + 1 if onesided else x.shape[-2])


@OPERATORS.of("DFT")
def dft(
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    operator_set: int,
) -> Tensor:
    along = x.of_rank(2).axis((1 if operator_set < 20 else -2) if axis is None else _number(x, axis, "axis"))
    if along == x.rank - 1:
        raise x.error("its last axis holds the parts of complex numbers")
    x, is_real = movement.move_axis(x, along, -2), inverse and onesided
    size = _number(x, length, "dft_length") if length else 2 * (x.shape[-2] - 1) if is_real else x.shape[-2]
    x = fourier.resized(fourier.resized(x, size // 2 + 1) if is_real else x, size)
    if is_real:
        # Each frequency stands for its mirror image too, unless it is its own.
        has_image = (counting(x, x.shape, x.rank - 2) * 2).apply(mhlo.RemainderOp, size).compare("NE", 0)
        y, _ = movement.split(fourier.inverse(x * (has_image.to(x.element) + 1), size), [1, 1], -1)
    else:
        y = fourier.inverse(x, size) if inverse else _forward(x, onesided)
    return movement.move_axis(y, -2, along)


@OPERATORS.of("STFT")
def stft(
    x: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None, *, onesided: int = 1
) -> Tensor:
    """PyTorch leaves out the last axis of a real signal."""
    x = movement.unsqueeze(x, [2]) if x.rank == 2 else x.of_rank(3, 3)
    size = int(_number(x, length, "frame_length") if length else window.size if window else x.shape[1])
    frames = windows_along(x, 1, sliding([size], [int(_number(x, step, "frame_step"))], (), (), x.builder.location))
    return _forward(frames * window.reshape([size, 1]) if window else frames, onesided)
