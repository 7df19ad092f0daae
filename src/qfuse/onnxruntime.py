"""`import qfuse.onnxruntime as ort` stands in for the same import of ONNX Runtime."""

from qfuse.api.onnxruntime import *  # noqa: F403
from qfuse.api.onnxruntime import __all__ as __all__
