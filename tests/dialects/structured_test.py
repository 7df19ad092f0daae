"""What the structured dialects compute."""

import tracemalloc

import numpy as np
import pytest

from qfuse import ir
from tests.support.tiling import check, observe, ops, parse, small_integers


def elementwise(body, iterator="parallel", output="i"):
    """`body` computes %r from %x, the accumulator %old, and the tensor %table."""
    type = "tensor<6xindex>" if output else "tensor<index>"
    return parse(f"""
    func.func @main(%in: tensor<6xindex>, %table: tensor<3xindex>, %init: {type}) -> {type} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %out = linalg.generic {{
          indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ({output})>], iterator_types = ["{iterator}"]
      }} ins(%in : tensor<6xindex>) outs(%init : {type}) {{
      ^bb0(%x: index, %old: index):
        {body}
        linalg.yield %r : index
      }} -> {type}
      return %out : {type}
    }}""")


GUARDED = """
    %inside = arith.cmpi slt, %x, %c3 : index
    %found = scf.if %inside -> index {
      %entry = tensor.extract %table[%x] : tensor<3xindex>
      scf.yield %entry : index
    } else {
      %i = linalg.index 0 : index
      scf.yield %i : index
    }
    %r = arith.addi %old, %found : index"""
SUM_BELOW = """
    %r = scf.for %i = %c0 to %x step %c1 iter_args(%total = %c0) -> index {
      %next = arith.addi %total, %i : index
      scf.yield %next : index
    }"""
BIT_LENGTH = """
    %rest, %r = scf.while (%v = %x, %n = %c0) : (index, index) -> (index, index) {
      %more = arith.cmpi sgt, %v, %c0 : index
      scf.condition(%more) %v, %n : index, index
    } do {
    ^bb0(%v: index, %n: index):
      %half = arith.shrsi %v, %c1 : index
      %next = arith.addi %n, %c1 : index
      scf.yield %half, %next : index, index
    }"""
INPUTS = [np.array([2, 9, 0, 4, 1, 3]), np.array([10, 20, 30])]


@pytest.mark.parametrize(
    ("body", "expected"),
    [(GUARDED, [30, 1, 10, 3, 20, 5]), (SUM_BELOW, [1, 36, 0, 6, 0, 3]), (BIT_LENGTH, [2, 4, 0, 3, 1, 2])],
    ids=["if", "for", "while"],
)
def test_each_point_takes_its_own_path(body, expected):
    assert observe(elementwise(body), [*INPUTS, np.zeros(6, np.int64)])[0].tolist() == expected


def test_a_reduction_may_branch():
    assert observe(elementwise(GUARDED, "reduction", ""), [*INPUTS, np.array(100)])[0] == 169


def test_groups_of_a_convolution_share_their_input():
    module = parse("""
    !x = tensor<256x256xf32> !w = tensor<512x128xf32> !y = tensor<256x512xf32>
    func.func @main(%x: !x, %w: !w, %y: !y) -> !y {
      %0 = linalg.generic {
          indexing_maps = [affine_map<(p, f, c) -> (p, (f floordiv 256) * 128 + c)>,
                           affine_map<(p, f, c) -> (f, c)>, affine_map<(p, f, c) -> (p, f)>],
          iterator_types = ["parallel", "parallel", "reduction"]} ins(%x, %w : !x, !w) outs(%y : !y) {
      ^bb0(%a: f32, %b: f32, %total: f32):
        %product = arith.mulf %a, %b : f32
        %sum = arith.addf %total, %product : f32
        linalg.yield %sum : f32
      } -> !y
      return %0 : !y
    }""")
    x, w, y = small_integers([(256, 256), (512, 128), (256, 512)], ["f4"] * 3)
    tracemalloc.start()
    result = observe(module, [x, w, y])[0]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_array_equal(result, y + np.hstack([x[:, :128] @ w[:256].T, x[:, 128:] @ w[256:].T]))
    # A copy of the input for each output channel would take 64 MiB.
    assert peak < 16 * 2**20


def test_elements_and_views():
    module = parse("""
    func.func @main(%m: memref<6xi32>, %copy: memref<2x2xi32>) -> (tensor<?x2xindex>, tensor<2xi32>, index) {
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %view = memref.reinterpret_cast %m to offset: [1], sizes: [2, 2], strides: [1, 3]
          : memref<6xi32> to memref<2x2xi32, strided<[1, 3], offset: 1>>
      memref.copy %view, %copy : memref<2x2xi32, strided<[1, 3], offset: 1>> to memref<2x2xi32>
      %x = memref.load %m[%c2] : memref<6xi32>
      memref.store %x, %view[%c1, %c1] : memref<2x2xi32, strided<[1, 3], offset: 1>>
      %y = arith.muli %x, %x : i32
      %pair = tensor.from_elements %x, %x : tensor<2xi32>
      %changed = tensor.insert %y into %pair[%c1] : tensor<2xi32>
      %row = tensor.generate {
      ^bb0(%i: index):
        tensor.yield %i : index
      } : tensor<4xindex>
      %shape = tensor.from_elements %c2, %c2 : tensor<2xindex>
      %square = tensor.reshape %row(%shape) : (tensor<4xindex>, tensor<2xindex>) -> tensor<?x2xindex>
      %rank = tensor.rank %square : tensor<?x2xindex>
      return %square, %changed, %rank : tensor<?x2xindex>, tensor<2xi32>, index
    }""")
    observed = observe(module, [np.arange(6, dtype="i4"), np.zeros((2, 2), "i4")])
    assert [each.tolist() for each in observed] == [[[0, 1], [2, 3]], [2, 4], 2, [0, 1, 2, 3, 4, 2], [[1, 4], [2, 5]]]


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("%0 = memref.load %m[%i] : memref<?xi32>", "index outside"),
        ("%0 = memref.cast %m : memref<?xi32> to memref<9xi32>", "cannot give type"),
        ("%0 = memref.alloc(%i) : memref<?xi32>", "negative size"),
        (
            "%0 = memref.reinterpret_cast %m to offset: [0], sizes: [9], strides: [1] : memref<?xi32> to memref<9xi32>",
            "reaches from element 0 to 8",
        ),
        ("scf.for %j = %i to %i step %i { }", "positive step"),
        ('%no = arith.constant false cf.assert %no, "shapes differ"', "shapes differ"),
    ],
)
def test_errors_at_run_time(op, message):
    module = parse(f"func.func @main(%m: memref<?xi32>, %i: index) {{ {op}\n return }}")
    with pytest.raises(ir.Error, match=message):
        observe(module, [np.zeros(4, "i4"), np.array(-1)])


@pytest.mark.parametrize(("stride", "expected"), [(0, [2, 2, 2]), (-1, [2, 1, 0]), (2, [2, 4, 6])])
def test_a_slice_may_have_any_stride(stride, expected):
    module = parse(f"""
    func.func @main(%x: tensor<7xi32>) -> tensor<3xi32> {{
      %0 = tensor.extract_slice %x[2][3][{stride}] : tensor<7xi32> to tensor<3xi32>
      return %0 : tensor<3xi32>
    }}""")
    assert observe(module, [np.arange(7, dtype="i4")])[0].tolist() == expected


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("%0 = tensor.expand_shape %x [[0, 1]] output_shape [3, 2] : tensor<6xi8> into tensor<2x3xi8>", "output shape"),
        ('%0 = "arith.truncf"(%f) <{roundingmode = 1 : i32}> : (f32) -> f16', "rounding mode"),
        ("scf.for %j = %i to %i step %i { } {unsignedCmp}", "unsigned bounds"),
    ],
)
def test_attributes_that_would_be_ignored_are_refused(op, message):
    with pytest.raises(ir.Error, match=message):
        parse(f"func.func @main(%x: tensor<6xi8>, %f: f32, %i: index) {{ {op}\n return }}")


@pytest.mark.parametrize("op", ["min", "max"])
@pytest.mark.parametrize("division", ["floordiv", "ceildiv", "mod"])
def test_lowered_affine_ops_round_as_maps_do(op, division):
    body = f"%r = affine.{op} affine_map<(d0)[s0] -> ((d0 * 3 - s0) {division} 4, d0 + s0)>(%x)[%old]"
    assert not ops(check(str(elementwise(body)), "lower-affine"), f"affine.{op}")


@pytest.mark.parametrize("generic", [False, True])
def test_branches(generic):
    module = parse("""
    func.func @main(%n: i32) -> i32 {
      %one = arith.constant 1 : i32
      cf.br ^test(%n, %one : i32, i32)
    ^test(%i: i32, %product: i32):
      %more = arith.cmpi sgt, %i, %one : i32
      cf.cond_br %more, ^step, ^done(%product : i32)
    ^step:
      %less = arith.subi %i, %one : i32
      %next = arith.muli %product, %i : i32
      cf.br ^test(%less, %next : i32, i32)
    ^done(%factorial: i32):
      return %factorial : i32
    }""")
    assert observe(parse(ir.print_op(module, generic)), [np.array(5, "i4")])[0] == 120
