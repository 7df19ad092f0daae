"""An inverted-residual block whose batch size and range of rows arrive at run time."""

import numpy as np
import pytest

import qfuse
from qfuse import ir
from qfuse.backends.cpu.planning.plan import Plan
from tests.support.layers import lowered_kernels
from tests.support.running import CPUS, run_everywhere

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
      ^bb0(%a: i8, %b: i8, %total: i32):
        %u = arith.extsi %a : i8 to i32
        %v = arith.extsi %b : i8 to i32
        %product = arith.muli %u, %v : i32
        %next = arith.addi %total, %product : i32
        linalg.yield %next : i32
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
