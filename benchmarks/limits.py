"""The least time that this CPU needs for an ONNX model: to multiply at its peak rates, or to read the weights."""

import functools
import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx

from qfuse import ir
from qfuse.api.loading import ModelFile, entry_function
from qfuse.api.signature import Signature
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.backends.cpu.runtime.peak import peak_macs_per_second
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import ConvDimensions, DotDimensions
from qfuse.frontends.options import ImportOptions
from qfuse.ir.sizes import substitute
from qfuse.tools.cli.timing import time_in_turns

_PRODUCTS = ("MatMul", "Gemm", "Conv", "Attention")


class Limits:
    def __init__(self, path: Path, threads: int) -> None:
        function = entry_function(ModelFile.read(path).load(ImportOptions(free_sizes=True)))
        self.signature, self._threads, self._macs = Signature.of(function), threads, {False: 0, True: 0}
        for op in function.walk():
            if isinstance(op, mhlo.DotGeneralOp | mhlo.ConvolutionOp):
                self._macs[_is_on_bytes(op.lhs)] += math.prod(op.result.shape) * _depth(op)
        graph = onnx.load(path, load_external_data=False).graph
        read = {name for node in graph.node if any(kind in node.op_type for kind in _PRODUCTS) for name in node.input}
        self._weight_bytes = sum(
            math.prod(each.dims) * onnx.helper.tensor_dtype_to_np_dtype(each.data_type).itemsize
            for each in graph.initializer
            if each.name in read
        )

    def seconds(self, inputs: Mapping[str, ir.Array]) -> float:
        sizes = self.signature.values_for(tuple(inputs[spec.name].shape for spec in self.signature.inputs))
        computing = sum(substitute(macs, sizes) / _peak(on_bytes) for on_bytes, macs in self._macs.items())
        size = self._weight_bytes + sum(array.nbytes for array in inputs.values())
        return max(computing / self._threads, _seconds_to_read(size >> 20, self._threads))


def _depth(op: mhlo.DotGeneralOp | mhlo.ConvolutionOp) -> int:
    is_dot = isinstance(op, mhlo.DotGeneralOp)
    axes = DotDimensions.of(op).rhs_contracting_dimensions if is_dot else ConvDimensions.of(op).kernel[:-1]
    return math.prod(op.rhs.shape[axis] for axis in axes)


def _is_on_bytes(factor: ir.Value) -> bool:
    """Whether it holds integers, or is scaled from bytes."""
    if isinstance(op := factor.owner, mhlo.ReshapeOp) and isinstance(product := op.operand.owner, mhlo.MultiplyOp):
        return isinstance(wide := product.lhs.owner, mhlo.ConvertOp) and wide.operand.shaped.element == ir.I8
    return factor.shaped.element != ir.F32 or getattr(op, "name", "") == "quant.dcast"


@functools.cache
def _peak(on_bytes: bool) -> float:
    machine = jit_machine()
    return max(peak_macs_per_second(machine, dot) for dot in machine.target.dots if (dot.weight != ir.F32) == on_bytes)


@functools.cache
def _seconds_to_read(megabytes: int, threads: int) -> float:
    parts = [np.ones((megabytes << 17) // threads + 1, np.int64) for _ in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        read = parts[0].max if threads == 1 else lambda: list(pool.map(np.max, parts))
        return time_in_turns([read], 0.03)[0].percentile_20
