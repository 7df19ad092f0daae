"""The window that a TOSA convolution or pool describes with its attributes."""

from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.dialects.windows import Window


def window_of(op: tosa.Conv2dOp | tosa.DepthwiseConv2dOp | tosa.MaxPool2dOp) -> Window:
    if isinstance(op, tosa.MaxPool2dOp):
        return Window(op.kernel, op.stride, (1, 1), op.pad[0::2], op.pad[1::2])
    size = op.weight.shape[1:3] if isinstance(op, tosa.Conv2dOp) else op.weight.shape[:2]
    return Window(size, op.stride, op.dilation, op.pad[0::2], op.pad[1::2])
