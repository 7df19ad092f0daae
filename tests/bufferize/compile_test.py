"""Programs on buffers, and linalg and tensor ops that are not plain kernels, compile."""

import numpy as np
import pytest

import qfuse
from qfuse.api.pipeline import Goal
from qfuse.backends.interpreter.evaluator import run_function
from tests.support.running import CPUS, run_everywhere
from tests.support.tiling import arguments_for, function_of, observe, parse, transform
from tests.tiling.chains_test import SIZE, Chain

MATRIX = np.int32([[3, 9, -1, 4], [8, 2, 8, 0]])
TILINGS = [
    *(f"linalg-tile{{{{tile-sizes={{}} loop-type={kind}}}}}" for kind in ("for", "parallel", "forall")),
    "test-linalg-tile-and-fuse{{tile-sizes={}}}",
]


def run(text, *inputs):
    return [output.tolist() for output in run_everywhere(text, inputs, cpus=CPUS[-2:])]


@pytest.mark.parametrize("container", ["tensor", "memref"])
@pytest.mark.parametrize("seed", range(8))
def test_random_chains_before_and_after_tiling(seed, container):
    chain = Chain(seed, container, dynamic=seed % 3 == 0)
    arguments = arguments_for(parse(chain.text), [(SIZE, SIZE)] * 5)
    expected = observe(parse(chain.text), arguments)[0]
    for text in (chain.text, str(chain.check(TILINGS[seed % 4].format(chain.sizes())))):
        actual = run_everywhere(text, arguments, cpus=CPUS[-1:], goal=Goal(threads=1 + seed // 4))
        np.testing.assert_array_equal(actual[0], expected)


def test_a_copy_between_overlapping_views_reads_first():
    text = """func.func @main(%m: memref<6xi32>) {
      %from = memref.subview %m[0] [5] [1] : memref<6xi32> to memref<5xi32, strided<[1]>>
      %to = memref.subview %m[1] [5] [1] : memref<6xi32> to memref<5xi32, strided<[?], offset: ?>>
      memref.copy %from, %to : memref<5xi32, strided<[1]>> to memref<5xi32, strided<[?], offset: ?>>
      return
    }"""
    assert run(text, np.arange(6, dtype=np.int32)) == [[0, 0, 1, 2, 3, 4]]


def test_one_array_may_be_passed_for_two_buffers():
    model = qfuse.compile(b"""func.func @main(%a: memref<40x40xi32>, %b: memref<40x40xi32>) {
      linalg.transpose ins(%a : memref<40x40xi32>) outs(%b : memref<40x40xi32>) permutation = [1, 0]
      return
    }""")
    array = np.arange(1600, dtype=np.int32).reshape(40, 40)
    model(array, array)
    np.testing.assert_array_equal(array, np.arange(1600).reshape(40, 40).T)
    # Each would be converted on its own, and one copy would overwrite the other.
    swapped = array.astype(array.dtype.newbyteorder())
    with pytest.raises(qfuse.Error, match="overlaps another buffer"):
        model(swapped, swapped)


@pytest.mark.parametrize("seed", range(12))
def test_random_chains_on_overlapping_arrays(seed):
    text, rng = Chain(seed, "memref", dynamic=False).text, np.random.default_rng(seed)
    memories = np.tile(rng.integers(-3, 4, 3 * SIZE * SIZE, np.int32), (2, 1))
    starts = rng.choice([0, 0, 1, SIZE, SIZE * SIZE - 1, 2 * SIZE * SIZE], 5)
    expected, actual = ([row[start:][: SIZE * SIZE].reshape(SIZE, SIZE) for start in starts] for row in memories)
    run_function(function_of(parse(text)), expected)
    qfuse.compile(text.encode(), threads=1 + seed % 2, cache=False)(*actual)
    np.testing.assert_array_equal(*memories)


@pytest.mark.parametrize("shape", ["2x4", "?x4"])
def test_arithmetic_on_whole_tensors(shape):
    text = f"""!i = tensor<{shape}xi32> !f = tensor<{shape}xf32>
    func.func @main(%m: !i, %flag: tensor<i1>) -> (!i, !i) {{
      %low, %high = arith.mului_extended %m, %m : !i
      %real = arith.sitofp %low : !i to !f
      %root = math.sqrt %real : !f
      %size = arith.fptosi %root : !f to !i
      %same = arith.cmpi eq, %size, %m : !i
      %mixed = arith.select %same, %low, %high : tensor<{shape}xi1>, !i
      %off = arith.xori %flag, %flag : tensor<i1>
      %choice = tensor.extract %off[] : tensor<i1>
      %chosen = arith.select %choice, %m, %size : !i
      return %mixed, %chosen : !i, !i
    }}"""
    assert run(text, MATRIX, np.array(True)) == [[[9, 81, -2, 16], [64, 4, 64, 0]], np.abs(MATRIX).tolist()]


def test_a_tensor_keeps_what_its_buffer_held():
    text = """func.func @main(%m: memref<2xi32>) -> tensor<2xi32> {
      %before = bufferization.to_tensor %m : memref<2xi32> to tensor<2xi32>
      %seven = arith.constant 7 : i32
      linalg.fill ins(%seven : i32) outs(%m : memref<2xi32>)
      %sum = mhlo.add %before, %before : tensor<2xi32>
      return %sum : tensor<2xi32>
    }"""
    assert run(text, np.int32([1, 2])) == [[2, 4], [7, 7]]


def two_reductions(body):
    return f"""!m = tensor<2x4xi32> !v = tensor<2xi32>
    func.func @main(%m: !m) -> (!v, !v) {{
      %zeros = arith.constant dense<0> : !v
      %r:2 = linalg.generic {{
        indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>],
        iterator_types = ["parallel", "reduction"]}} ins(%m : !m) outs(%zeros, %zeros : !v, !v) {{
      ^bb0(%x: i32, %most: i32, %other: i32):
        %new_most = arith.maxsi %x, %most : i32
        {body}
        linalg.yield %new_most, %new_other : i32, i32
      }} -> (!v, !v)
      return %r#0, %r#1 : !v, !v
    }}"""


def test_reductions_with_two_results():
    assert run(two_reductions("%new_other = arith.addi %x, %other : i32"), MATRIX) == [[9, 8], [15, 18]]
    where = """%j = linalg.index 1 : index
      %position = arith.index_cast %j : index to i32
      %greater = arith.cmpi sgt, %x, %most : i32
      %new_other = arith.select %greater, %position, %other : i32"""
    assert run(two_reductions(where), MATRIX) == [[9, 8], [1, 0]]


@pytest.mark.parametrize(
    "value",
    [
        "%value = arith.index_cast %i : index to i32",
        """%true = arith.cmpi eq, %i, %i : index
        %value = scf.if %true -> i32 {
          %number = arith.index_cast %i : index to i32
          scf.yield %number : i32
        } else {
          %zero = arith.constant 0 : i32
          scf.yield %zero : i32
        }""",
    ],
    ids=["straight", "branching"],
)
def test_a_pad_whose_value_varies(value):
    text = f"""func.func @main(%v: tensor<2xi32>) -> tensor<5xi32> {{
      %p = tensor.pad %v low[1] high[2] {{
      ^bb0(%i: index):
        {value}
        tensor.yield %value : i32
      }} : tensor<2xi32> to tensor<5xi32>
      return %p : tensor<5xi32>
    }}"""
    assert run(text, np.int32([-1, -2])) == [[0, -1, -2, 3, 4]]


def test_views_of_any_strides():
    text = """!m = memref<2x4xi32> !rows = memref<2x2xi32, strided<[4, 1], offset: 2>>
    !cube = memref<2x2x1xi32, strided<[4, 1, 1], offset: 2>> !repeated = memref<2x2x1xi32, strided<[0, 5, 1]>>
    func.func @main(%m: !m) {
      %rows = memref.subview %m[0, 2] [2, 2] [1, 1] : !m to !rows
      %cube = memref.expand_shape %rows [[0], [1, 2]] output_shape [2, 2, 1] : !rows into !cube
      %repeated = memref.reinterpret_cast %m to offset: [0], sizes: [2, 2, 1], strides: [0, 5, 1] : !m to !repeated
      linalg.copy ins(%repeated : !repeated) outs(%cube : !cube)
      return
    }"""
    assert run(text, MATRIX) == [[[3, 9, 3, 2], [8, 2, 3, 2]]]


def test_lmhlo_runs():
    text = """!v = tensor<2xi32> !s = tensor<i32>
    func.func @main(%m: tensor<2x4xi32>) -> !v {
      %zero = mhlo.constant dense<0> : !s
      %sums = "mhlo.reduce"(%m, %zero) ({
      ^bb0(%a: !s, %b: !s):
        %sum = mhlo.add %a, %b : !s
        mhlo.return %sum : !s
      }) {dimensions = dense<1> : tensor<1xi64>} : (tensor<2x4xi32>, !s) -> !v
      %r = "mhlo.while"(%sums) ({
      ^bb0(%v: !v):
        %first = "mhlo.slice"(%v) {start_indices = dense<0> : tensor<1xi64>, limit_indices = dense<1> : tensor<1xi64>,
          strides = dense<1> : tensor<1xi64>} : (!v) -> tensor<1xi32>
        %scalar = mhlo.reshape %first : (tensor<1xi32>) -> !s
        %limit = mhlo.constant dense<50> : !s
        %more = mhlo.compare LT, %scalar, %limit : (!s, !s) -> tensor<i1>
        mhlo.return %more : tensor<i1>
      }, {
      ^bb0(%v: !v):
        %twice = mhlo.add %v, %v : !v
        mhlo.return %twice : !v
      }) : (!v) -> !v
      return %r : !v
    }"""
    on_buffers = str(transform(parse(text), "test-bufferize,buffer-placement"))
    assert "lmhlo.reduce" in on_buffers
    assert qfuse.compile(on_buffers.encode())(MATRIX.copy()).tolist() == [60, 72]


@pytest.mark.parametrize("element", ["f32", "i32"])
def test_a_product_reads_through_copies_and_fuses_across_a_reshape(element):
    weights = np.random.default_rng(0).integers(-3, 4, (16, 8)).astype(np.float32 if element == "f32" else np.int32)
    text = f"""!x = tensor<8x{element}> !a = tensor<4x8x{element}> !w = tensor<16x8x{element}>
    !b = tensor<8x16x{element}> !c = tensor<4x16x{element}> !r = tensor<2x2x16x{element}>
    func.func @main(%x: !x) -> !r {{
      %w = arith.constant dense<{weights.tolist()}> : !w
      %zeros = arith.constant dense<{weights.dtype.type(0)}> : !c
      %ea = tensor.empty() : !a %eb = tensor.empty() : !b %er = tensor.empty() : !r
      %a = linalg.broadcast ins(%x : !x) outs(%ea : !a) dimensions = [0]
      %b = linalg.transpose ins(%w : !w) outs(%eb : !b) permutation = [1, 0]
      %c = linalg.matmul ins(%a, %b : !a, !b) outs(%zeros : !c) -> !c
      %d = tensor.expand_shape %c [[0, 1], [2]] output_shape [2, 2, 16] : !c into !r
      %r = linalg.add ins(%d, %d : !r, !r) outs(%er : !r) -> !r
      return %r : !r
    }}"""
    passes = "linalg-generalize-named-ops,linalg-sink-reshapes,linalg-fold-copies,form-kernels"
    assert str(transform(parse(text), passes)).count("kernel.fused") == 1
    x = np.arange(8, dtype=weights.dtype)
    np.testing.assert_array_equal(run_everywhere(text, [x])[0], np.broadcast_to(2 * weights @ x, (2, 2, 16)))


def test_a_buffer_chosen_at_run_time_is_refused():
    with pytest.raises(qfuse.Error, match=r"'scf\.if' op cannot be compiled with a buffer as its result"):
        qfuse.compile(b"""func.func @main(%c: i1, %a: memref<2xi32>, %b: memref<2xi32>) -> memref<2xi32> {
          %m = scf.if %c -> memref<2xi32> { scf.yield %a : memref<2xi32> } else { scf.yield %b : memref<2xi32> }
          return %m : memref<2xi32>
        }""")
