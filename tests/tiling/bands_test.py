"""Bands over chains of kernels from real layers give the same bits, in tiles of a size that shows."""

import math

import numpy as np
import pytest

from qfuse import ir
from qfuse.api.loading import ModelFile
from qfuse.api.pipeline import Goal
from qfuse.backends.cpu.passes_gen import CpuPlanBands
from qfuse.dialects import mixed
from qfuse.frontends.options import ImportOptions
from qfuse.transforms.common.passes_gen import Canonicalize
from qfuse.transforms.fusion.passes_gen import FormKernels, LinalgFuseElementwiseOps
from qfuse.transforms.legalize.tfl import stage as tfl
from qfuse.transforms.legalize.tosa import stage as tosa
from qfuse.transforms.tiling.bands import BAND, IN_BAND, PARALLEL
from qfuse.transforms.tiling.indices import Indices
from qfuse.transforms.tiling.nest import Nest
from tests.support import tflite_random
from tests.support.running import CPUS, run_everywhere
from tests.support.tflite_builder import constant
from tests.support.tiling import assert_same, check, observe, ops, parse, transform


def convolve(sampler, x, channels, size=1, stride=1):
    """A depthwise convolution if `channels` is None."""
    shape = (1, *(math.ceil(extent / stride) for extent in x.shape[1:3]), channels or x.shape[3])
    options = dict(padding="SAME", stride_h=stride, stride_w=stride, dilation_h_factor=1, dilation_w_factor=1)
    if channels:
        weights = sampler.weights(x, (channels, size, size, x.shape[3]), 0)
        return sampler.add("CONV_2D", [x, *weights], shape, **options)
    weights = sampler.weights(x, (1, size, size, x.shape[3]), 3)
    return sampler.add("DEPTHWISE_CONV_2D", [x, *weights], shape, depth_multiplier=1, **options)


def inverted_residuals(seed, height, strides):
    sampler = tflite_random.Sampler(seed, np.int8)
    x = convolve(sampler, sampler.input((1, height, 7, 3)), 4, 3)
    for stride in strides:
        y = convolve(sampler, convolve(sampler, convolve(sampler, x, 12), None, 3, stride), 4)
        x = y if stride > 1 else sampler.add("ADD", [x, y], x.shape, fused_activation_function="NONE")
    return sampler.case([x])


def kernels_of(case):
    module = ModelFile.read(case.model).load(ImportOptions(None, None))
    passes = [*tfl.PASSES, *tosa.PASSES, Canonicalize(), LinalgFuseElementwiseOps(), FormKernels(), Canonicalize()]
    ir.PassManager(passes).run(module)
    return module


def mark(root, loop, size, chain=(), parallel=False):
    root.attributes[BAND] = ir.DenseArray(ir.I64, (loop, size))
    root.attributes |= {PARALLEL: ir.UNIT} if parallel else {}
    for op in chain:
        op.attributes[IN_BAND] = ir.UNIT


def visible_limit(size):
    """The constant of a size's affine.min."""
    if isinstance(size, int):
        return size
    assert size.owner.name == "affine.min"
    return min(result.constant for result in size.owner.map.results if not result.terms)


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize(
    ("height", "strides", "size"),
    [(13, [1], 1), (13, [2, 1], 2), (16, [1, 2, 1], 3), (21, [2, 2], 4), (12, [1, 1], 4), (5, [1], 8)],
)
def test_inverted_residuals(height, strides, size, parallel):
    case = inverted_residuals(height, height, strides)
    module = kernels_of(case)
    expected = observe(module, case.calls[0])
    assert len(np.unique(expected[0])) > 8
    *chain, root = ops(module, "kernel.fused")
    mark(root, 1, size, chain, parallel)
    assert_same(observe(transform(module, "tile-bands"), case.calls[0]), expected)

    (loop,) = ops(module, "scf.forall" if parallel else "scf.for")
    assert len(ops(loop, "kernel.fused")) == len(ops(module, "kernel.fused")) == len(chain) + 1
    assert [op for op in ops(module, "tensor.empty") if op.parent_op is not loop] == [loop.operands[-1].owner]
    assert not any(op.source.constant is not None for op in ops(loop, "tensor.extract_slice"))
    assert "qfuse." not in str(loop)
    assert_same(observe(transform(module, "canonicalize,cse,lower-affine"), case.calls[0]), expected)


def test_tiles_are_no_taller_than_they_must_be():
    module = kernels_of(inverted_residuals(0, 41, [2, 1]))
    *chain, root = ops(module, "kernel.fused")
    mark(root, 1, 2, chain)
    (loop,) = ops(transform(module, "tile-bands"), "scf.for")
    heights = [visible_limit(mixed.merge(op.result.shape, op.sizes)[1]) for op in ops(loop, "tensor.empty")]
    assert heights == [9, 9, 4, 4, 4, 2]
    for pipeline in ("", "lower-affine,canonicalize,cse"):
        pads, indices = ops(transform(module, pipeline), "tensor.pad")[1:], Indices()
        assert [indices.limits(indices.extent(op.result, 1))[1] for op in pads] == [9, 4]


@pytest.mark.parametrize("seed", range(40))
def test_random_bands_over_random_graphs(seed):
    case, rng = tflite_random.graph(seed), np.random.default_rng(seed)
    module = kernels_of(case)
    expected = observe(module, case.calls[0])
    kernels = ops(module, "kernel.fused")
    for op in kernels:
        loops = [loop for loop in range(op.parallel_loops) if Nest.of(op).partitions(loop)]
        if loops and (op is kernels[-1] or rng.random() < 0.2):
            mark(op, int(rng.choice(loops)), int(rng.integers(1, 5)), parallel=rng.random() < 0.5)
        else:
            op.attributes[IN_BAND] = ir.UNIT
    for op in ops(module, "tensor.pad"):
        op.attributes |= {IN_BAND: ir.UNIT} if rng.random() < 0.5 else {}
    assert_same(observe(transform(module, "tile-bands"), case.calls[0]), expected)


def blocked_chain(band, channels=40, low=1, row="h"):
    """Packs channels into blocks of 16, pads, and sums windows of two rows. Both kernels add in their indices."""
    blocks, rows = math.ceil(channels / 16), 9 + low
    return f"""
    !plain = tensor<9x{channels}xi32> !packed = tensor<{blocks}x9x16xi32>
    !padded = tensor<{blocks}x{rows + 1}x16xi32> !out = tensor<{rows}x{channels}xi32>
    func.func @main(%x: !plain) -> !out {{
      %seven = arith.constant 7 : i32
      %empty = tensor.empty() : !packed
      %packed = "kernel.fused"(%x, %empty) <{{
        bounds = array<i64: 9, {channels}>, parallel_loops = 2, operandSegmentSizes = array<i32: 0, 1, 1>,
        indexing_maps = [affine_map<(h, c) -> ({row}, c)>, affine_map<(h, c) -> (c floordiv 16, h, c mod 16)>]
      }}> ({{}}, {{
      ^bb0(%value: i32):
        %h = "kernel.index"() <{{dim = 0}}> : () -> index
        %number = arith.index_cast %h : index to i32
        %sum = arith.addi %value, %number : i32
        "kernel.yield"(%sum) : (i32) -> ()
      }}) {{qfuse.in_band}} : (!plain, !packed) -> !packed
      %padded = tensor.pad %packed low[0, {low}, 0] high[0, 1, 0] {{
      ^bb0(%block: index, %h: index, %lane: index):
        %number = arith.index_cast %h : index to i32
        tensor.yield %number : i32
      }} : !packed to !padded
      %init = tensor.empty() : !out
      %out = "kernel.fused"(%padded, %seven, %init) <{{
        bounds = array<i64: {rows}, {channels}, 2>, parallel_loops = 2, operandSegmentSizes = array<i32: 2, 0, 1>,
        indexing_maps = [affine_map<(h, c, y) -> (c floordiv 16, h + y, c mod 16)>, affine_map<(h, c, y) -> ()>,
                         affine_map<(h, c, y) -> (h, c)>]
      }}> ({{
      ^bb0(%value: i32, %total: i32):
        %sum = arith.addi %total, %value : i32
        "kernel.yield"(%sum) : (i32) -> ()
      }}, {{
      ^bb0(%total: i32):
        %c = "kernel.index"() <{{dim = 1}}> : () -> index
        %number = arith.index_cast %c : index to i32
        %product = arith.muli %total, %number : i32
        "kernel.yield"(%product) : (i32) -> ()
      }}) {{qfuse.band = array<i64: {band}>}} : (!padded, i32, !out) -> !out
      return %out : !out
    }}"""


@pytest.mark.parametrize("channels", [32, 40])
@pytest.mark.parametrize("band", ["0, 1", "0, 4", "1, 16", "1, 5"])
@pytest.mark.parametrize("row", ["h", "h floordiv 2", "8 - h"])
def test_blocked_channels_and_indices(band, channels, row):
    (loop,) = ops(check(blocked_chain(band, channels, row=row), "tile-bands"), "scf.for")
    assert len(ops(loop, "kernel.fused")) == 2


def test_a_band_may_lie_wholly_in_the_padding():
    check(blocked_chain("0, 2", low=7), "tile-bands")


@pytest.mark.parametrize(
    ("height", "window", "stride", "size", "last"),
    [(5, 1, 2, 1, (3, 1)), (6, 1, 3, 2, (3, 1)), (5, 3, 2, 2, (3, 1)), (6, 3, 1, 3, (3, 1)), (1, 1, 1, 1, (1, 3))],
)
def test_compiled_bands_may_lie_wholly_in_the_padding(height, window, stride, size, last, monkeypatch):
    """In the last case, the last stride steps over all that is not padding."""
    sampler = tflite_random.Sampler(0, np.int8)
    x = convolve(sampler, convolve(sampler, sampler.input((1, height, 7, 3)), 4, window), 4, window, stride)
    x = sampler.apply("PAD", [x, constant([[0, 0], [7, 8], [0, 0], [0, 0]], np.int32)], like=x)
    case = sampler.case([convolve(sampler, x, 4, *last)])

    def plan(_, function):
        *chain, root = ops(function, "kernel.fused")
        mark(root, 1, size, chain, parallel=size == 2)

    monkeypatch.setattr(CpuPlanBands, "run", plan)
    (output,) = run_everywhere(case.model, case.calls[0], (CPUS[0], CPUS[-1]), goal=Goal(2, "memory"))
    assert len(np.unique(output)) > (8 if height > 1 else 1)


@pytest.mark.parametrize(
    ("band", "message"),
    [("2, 1", "along loop 2"), ("9, 1", "along loop 9"), ("0, 0", "positive size"), ("0", "a loop and")],
)
def test_bad_bands_are_errors(band, message):
    with pytest.raises(ir.Error, match=message):
        transform(parse(blocked_chain(band)), "tile-bands")


@pytest.mark.parametrize("parallel", ["", ", qfuse.parallel"])
@pytest.mark.parametrize("length", [1, 6, 11])
def test_dynamic_lengths(length, parallel):
    text = f"""
    !t = tensor<?xi32>
    func.func @main(%x: !t, %taps: tensor<3xi32>, %init: !t) -> !t {{
      %fill = arith.constant 5 : i32
      %squares = linalg.mul {{qfuse.in_band}} ins(%x, %x : !t, !t) outs(%x : !t) -> !t
      %padded = tensor.pad %squares low[1] high[1] {{
      ^bb0(%i: index):
        tensor.yield %fill : i32
      }} : !t to !t
      %sums = linalg.conv_1d {{qfuse.in_band}} ins(%padded, %taps : !t, tensor<3xi32>) outs(%init : !t) -> !t
      %out = linalg.add {{qfuse.band = array<i64: 0, 4>{parallel}}} ins(%sums, %squares : !t, !t) outs(%x : !t) -> !t
      return %out : !t
    }}"""
    (squares,) = ops(check(text, "tile-bands", [(length,), (3,), (length,)]), "linalg.mul")
    assert squares.parent_op.name.startswith("scf.for")
