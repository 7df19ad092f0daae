"""Kernels whose extents arrive at run time: an inverted-residual block's batch and rows, and attention's length."""

import numpy as np
import pytest

import qfuse
from qfuse import ir
from qfuse.api.compiler import build
from qfuse.api.loading import entry_function
from qfuse.api.signature import Signature
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.runtime.machine import jit_machine
from tests.support.layers import BYTE_PRODUCTS, lowered_kernels
from tests.support.running import CPUS, SPEED, assert_same, load, run_artifact, run_everywhere

BATCH, ROWS, COLUMNS, NARROW, WIDE = 3, 9, 7, 8, 24
WHOLE = f"tensor<{BATCH}x{ROWS}x{COLUMNS}x{NARROW}xi8>"


def part(channels, element="i8", columns=COLUMNS):
    return f"tensor<?x?x{columns}x{channels}x{element}>"


def layer(name, source, source_type, rows, channels, weights, maps, shift):
    """Weights, 32-bit sums, and their requantization."""
    values = np.random.default_rng(channels).integers(-127, 128, weights)
    loops, reduced = f"(n, h, w, c, {maps[0]})", ', "reduction"' * len(maps[0].split(","))
    type, sums = f"tensor<{'x'.join(map(str, weights))}xi8>", part(channels, "i32")
    return f"""
      %{name}_w = arith.constant dense<{values.tolist()}> : {type}
      %{name}_e = tensor.empty(%n, {rows}) : {sums}
      %{name}_0 = linalg.fill ins(%bias : i32) outs(%{name}_e : {sums}) -> {sums}
      %{name}_s = linalg.generic {{indexing_maps = [affine_map<{loops} -> ({maps[1]})>,
          affine_map<{loops} -> ({maps[2]})>, affine_map<{loops} -> (n, h, w, c)>],
          iterator_types = ["parallel", "parallel", "parallel", "parallel"{reduced}]}}
          ins({source}, %{name}_w : {source_type}, {type}) outs(%{name}_0 : {sums}) {{
      {BYTE_PRODUCTS}
      }} -> {sums}
      %{name}_o = tensor.empty(%n, {rows}) : {part(channels)}
      %{name} = linalg.map ins(%{name}_s : {sums}) outs(%{name}_o : {part(channels)}) (%total: i32, %unused: i8) {{
        %shift = arith.constant {shift} : i8
        %scaled = tosa.apply_scale %total, %multiplier, %shift {{rounding_mode = DOUBLE_ROUND}} : (i32, i32, i8) -> i32
        %above = arith.maxsi %scaled, %least : i32
        %within = arith.minsi %above, %most : i32
        %byte = arith.trunci %within : i32 to i8
        linalg.yield %byte : i8
      }}"""


POINTWISE, WINDOW = ("k", "n, h, w, k", "c, k"), ("i, j", "n, h + i, w + j, c", "i, j, c")
BLOCK = f"""
func.func @main(%x: {WHOLE}, %old: {WHOLE}, %batch: index, %first: index, %count: index) -> {WHOLE} {{
  %bias = arith.constant 1000 : i32
  %multiplier = arith.constant 1234567890 : i32
  %least = arith.constant -128 : i32
  %most = arith.constant 127 : i32
  %zero = arith.constant 0 : i8
  %n = affine.min affine_map<(d) -> (d, {BATCH})>(%batch)
  %rows = affine.min affine_map<(d) -> (d, {ROWS})>(%count)
  %top = affine.max affine_map<(d) -> (d - 1, 0)>(%first)
  %end = affine.min affine_map<(d, e) -> (d + e + 1, {ROWS})>(%first, %rows)
  %read = affine.apply affine_map<(d, e) -> (d - e)>(%end, %top)
  %wanted_low = affine.apply affine_map<(d, e) -> (e - d + 1)>(%first, %top)
  %low = affine.min affine_map<(d) -> (d, 1)>(%wanted_low)
  %wanted_high = affine.apply affine_map<(d, e, f) -> (d + e + 1 - f)>(%first, %rows, %end)
  %high = affine.min affine_map<(d) -> (d, 1)>(%wanted_high)
  %band = tensor.extract_slice %x[0, %top, 0, 0] [%n, %read, {COLUMNS}, {NARROW}] [1, 1, 1, 1]
      : {WHOLE} to {part(NARROW)}
  {layer("expanded", "%band", part(NARROW), "%read", WIDE, (WIDE, NARROW), POINTWISE, 39)}
  %padded = tensor.pad %expanded low[0, %low, 1, 0] high[0, %high, 1, 0] {{
  ^bb0(%i: index, %j: index, %k: index, %l: index):
    tensor.yield %zero : i8
  }} : {part(WIDE)} to {part(WIDE, columns=COLUMNS + 2)}
  {layer("filtered", "%padded", part(WIDE, columns=COLUMNS + 2), "%rows", WIDE, (3, 3, WIDE), WINDOW, 38)}
  {layer("projected", "%filtered", part(WIDE), "%rows", NARROW, (NARROW, WIDE), POINTWISE, 39)}
  %same = tensor.extract_slice %x[0, %first, 0, 0] [%n, %rows, {COLUMNS}, {NARROW}] [1, 1, 1, 1]
      : {WHOLE} to {part(NARROW)}
  %sum_o = tensor.empty(%n, %rows) : {part(NARROW)}
  %sum = linalg.map ins(%projected, %same : {part(NARROW)}, {part(NARROW)})
      outs(%sum_o : {part(NARROW)}) (%a: i8, %b: i8, %unused: i8) {{
    %c = arith.addi %a, %b : i8
    linalg.yield %c : i8
  }}
  %y = tensor.insert_slice %sum into %old[0, %first, 0, 0] [%n, %rows, {COLUMNS}, {NARROW}] [1, 1, 1, 1]
      : {part(NARROW)} into {WHOLE}
  return %y : {WHOLE}
}}"""
IMAGES = np.random.default_rng(0).integers(-128, 128, (2, BATCH, ROWS, COLUMNS, NARROW)).astype(np.int8)


def test_the_block_is_three_vector_kernels_with_dynamic_batch_and_rows():
    kernels = [op for op in lowered_kernels(BLOCK, CPUS[0]) if op.inputs]
    assert [Plan.of(op).generator for op in kernels] == ["contraction", "depthwise", "contraction"]
    assert all(op.bounds[:2] == (ir.DYNAMIC, ir.DYNAMIC) for op in kernels)


@pytest.mark.parametrize(("batch", "first", "count"), [(2, 0, 4), (1, 3, 1), (3, 4, 5)])
def test_a_band_equals_those_rows_of_the_whole(batch, first, count):
    whole = qfuse.interpret(BLOCK.encode())(*IMAGES, *np.array([BATCH, 0, ROWS]))
    assert len(np.unique(whole)) > 200
    expected = IMAGES[1].copy()
    expected[:batch, first : first + count] = whole[:batch, first : first + count]
    (actual,) = run_everywhere(BLOCK, [*IMAGES, *np.array([batch, first, count])])
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("extents", [(-1, 0, 4), (1, 7, 4), (1, -3, 2), (1, 2, -5), (1, 2**62, 2)])
def test_extents_out_of_range_are_an_error(extents):
    with pytest.raises(qfuse.Error, match="out of range"):
        qfuse.compile(BLOCK.encode())(*IMAGES, *np.array(extents))


LONGEST = 83


def attention(element, total):
    """Products whose channel and whose depth are the length, and between them a maximum over rows of that length."""
    whole, rows = f"tensor<{LONGEST}x5x{element}>", f"tensor<?x5x{element}>"
    out, scores = f"tensor<{LONGEST}x5x{total}>", f"tensor<?x?x{total}>"
    narrow = "arith.trunci %d : i32 to i8" if element == "i8" else "arith.negf %d : f32"
    kind, larger, zero = ("i", "maxsi", "0") if element == "i8" else ("f", "maximumf", "0.0")
    return f"""func.func @main(%q: {whole}, %k: {whole}, %old: {out}, %length: index) -> {out} {{
      %zero = arith.constant {zero} : {total}
      %n = affine.min affine_map<(d) -> (d, {LONGEST})>(%length)
      %a = tensor.extract_slice %q[0, 0] [%n, 5] [1, 1] : {whole} to {rows}
      %b = tensor.extract_slice %k[0, 0] [%n, 5] [1, 1] : {whole} to {rows}
      %e0 = tensor.empty(%n) : tensor<5x?x{element}>
      %t = linalg.transpose ins(%b : {rows}) outs(%e0 : tensor<5x?x{element}>) permutation = [1, 0]
      %e1 = tensor.empty(%n, %n) : {scores}
      %f1 = linalg.fill ins(%zero : {total}) outs(%e1 : {scores}) -> {scores}
      %s = linalg.matmul ins(%a, %t : {rows}, tensor<5x?x{element}>) outs(%f1 : {scores}) -> {scores}
      %e2 = tensor.empty(%n) : tensor<?x{total}>
      %f2 = linalg.fill ins(%zero : {total}) outs(%e2 : tensor<?x{total}>) -> tensor<?x{total}>
      %m = linalg.reduce {{ arith.{larger} }} ins(%s : {scores}) outs(%f2 : tensor<?x{total}>) dimensions = [1]
      %e3 = tensor.empty(%n, %n) : tensor<?x?x{element}>
      %p = linalg.generic {{indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>,
          affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}}
          ins(%s, %m : {scores}, tensor<?x{total}>) outs(%e3 : tensor<?x?x{element}>) {{
      ^bb0(%x: {total}, %top: {total}, %unused: {element}):
        %d = arith.sub{kind} %x, %top : {total}
        %y = {narrow}
        linalg.yield %y : {element}
      }} -> tensor<?x?x{element}>
      %e4 = tensor.empty(%n) : tensor<?x5x{total}>
      %f4 = linalg.fill ins(%zero : {total}) outs(%e4 : tensor<?x5x{total}>) -> tensor<?x5x{total}>
      %o = linalg.matmul ins(%p, %b : tensor<?x?x{element}>, {rows}) outs(%f4 : tensor<?x5x{total}>)
          -> tensor<?x5x{total}>
      %r = tensor.insert_slice %o into %old[0, 0] [%n, 5] [1, 1] : tensor<?x5x{total}> into {out}
      return %r : {out}
    }}"""


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("element", "total"), [("i8", "i32"), ("f32", "f32")])
def test_channels_depth_and_reduced_rows_of_every_length(cpu, element, total):
    text, rng = attention(element, total), np.random.default_rng(0)
    assert [Plan.of(op).generator for op in lowered_kernels(text, cpu)].count("contraction") == 2
    reference, machine = qfuse.interpret(text.encode()), jit_machine(cpu)
    # Small whole numbers, whose float sums are exact in any order.
    inputs = [rng.integers(-9, 10, spec.shape).astype(spec.dtype) for spec in reference.inputs[:3]]
    module = load(text)
    signature, artifact = Signature.of(entry_function(module)), build(module, machine, SPEED)
    for length in range(LONGEST + 1):
        given = [*inputs, np.array(length)]
        assert_same(run_artifact(artifact, signature, given, machine), [reference(*given)], length, tolerance=0)
