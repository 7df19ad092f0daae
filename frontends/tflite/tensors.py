"""A tensor of a .tflite file in, its checked type and contents out."""

import math

import numpy as np
import tflite

from qfuse import ir
from qfuse.ir import limits

_ELEMENTS: dict[int, ir.Type] = {
    tflite.TensorType.FLOAT32: ir.F32,
    tflite.TensorType.INT8: ir.I8,
    tflite.TensorType.UINT8: ir.UI8,
    tflite.TensorType.INT16: ir.I16,
    tflite.TensorType.INT32: ir.I32,
    tflite.TensorType.INT64: ir.I64,
    tflite.TensorType.BOOL: ir.I1,
}


def enum_name(enum: type, value: int) -> str:
    return next((name for name, known in vars(enum).items() if known == value), str(value))


def tensor_name(tensor: tflite.Tensor) -> str:
    return str((tensor.Name() or b"").decode(errors="replace"))


def tensor_type(tensor: tflite.Tensor, location: ir.Location) -> ir.TensorType:
    if tensor.Type() not in _ELEMENTS:
        raise ir.Error(f"the element type {enum_name(tflite.TensorType, tensor.Type())} is not supported", location)
    if tensor.Sparsity() or tensor.IsVariable():
        raise ir.Error("sparse and variable tensors are not supported", location)
    if tensor.ShapeLength() > limits.RANK:
        raise ir.Error(f"rank {tensor.ShapeLength()} is over the limit of {limits.RANK}", location)
    shape = tuple(tensor.Shape(axis) for axis in range(tensor.ShapeLength()))
    if min(shape, default=1) < 1 or math.prod(shape) > limits.ELEMENTS:
        raise ir.Error(f"the shape {list(shape)} must have between 1 and 2^31 elements", location)
    element, parameters = _ELEMENTS[tensor.Type()], tensor.Quantization()
    # The scale of a wider integer, a bias, follows from its op's other scales.
    if element in (ir.I8, ir.UI8, ir.I16) and parameters and parameters.ScaleLength():
        assert isinstance(element, ir.IntegerType)
        element = _quantized(element, parameters, shape, location)
    return ir.TensorType(shape, element)


def _quantized(
    storage: ir.IntegerType, parameters: tflite.QuantizationParameters, shape: tuple[int, ...], location: ir.Location
) -> ir.QuantizedType:
    if parameters.ZeroPointLength() != parameters.ScaleLength():
        raise ir.Error(
            f"{parameters.ScaleLength()} scales come with {parameters.ZeroPointLength()} zero points", location
        )
    scales, zero_points = parameters.ScaleAsNumpy(), parameters.ZeroPointAsNumpy()
    axis = parameters.QuantizedDimension() if len(scales) > 1 else None
    if axis is not None and not (0 <= axis < len(shape) and shape[axis] == len(scales)):
        raise ir.Error(f"{len(scales)} scales do not fit axis {axis} of the shape {list(shape)}", location)
    if not (np.isfinite(scales) & (scales > 0)).all():
        raise ir.Error("every scale must be positive and finite", location)
    if zero_points.min() < storage.limits[0] or zero_points.max() > storage.limits[1]:
        raise ir.Error(f"a zero point lies outside the range of {storage.dtype}", location)
    return ir.QuantizedType(storage, ir.F32, tuple(scales.tolist()), tuple(zero_points.tolist()), axis)


def tensor_contents(
    model: tflite.Model, file: bytes, tensor: tflite.Tensor, type: ir.TensorType, location: ir.Location
) -> ir.DenseElements | None:
    """A view of the file, or None if the tensor is not a constant."""
    if tensor.Buffer() >= max(model.BuffersLength(), 1):
        raise ir.Error(f"buffer {tensor.Buffer()} does not exist", location)
    if tensor.Buffer() == 0:
        return None
    buffer = model.Buffers(tensor.Buffer())
    # An offset above 1 points past the flatbuffer, where large models keep their weights.
    if buffer.Offset() > 1:
        data = np.frombuffer(file, np.uint8, buffer.Size(), buffer.Offset())
    elif buffer.DataLength():
        data = buffer.DataAsNumpy()
    else:
        return None
    if len(data) != type.size * type.dtype.itemsize:
        raise ir.Error(
            f"{len(data)} bytes of data do not fill the shape {list(type.shape)} with {type.dtype}", location
        )
    storage = type.element.storage if isinstance(type.element, ir.QuantizedType) else type.element
    return ir.DenseElements(type.with_element(storage), data.view(type.dtype).reshape(type.shape))
