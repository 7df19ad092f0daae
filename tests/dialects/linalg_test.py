"""linalg's elementwise and packing ops, against their definitions, in the interpreter and compiled."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qfuse
from qfuse.dialects.linalg.named import ELEMENTWISE, KINDS
from tests.support.running import CPUS, assert_same, run_everywhere

FLOATS = dict(exp=np.exp, log=np.log, abs=np.abs, ceil=np.ceil, floor=np.floor, negf=np.negative, sqrt=np.sqrt)
FLOATS |= dict(reciprocal=np.reciprocal, square=np.square, tanh=np.tanh, erf=np.vectorize(math.erf), powf=np.power)
FLOATS |= dict(rsqrt=lambda x: x**-0.5, round=lambda x: np.trunc(x + np.copysign(0.5, x)), select=np.where)
INTEGERS = dict(add=np.add, sub=np.subtract, mul=np.multiply, div=lambda x, y: np.trunc(x / y))
INTEGERS |= dict(max=np.maximum, min=np.minimum, max_signed=np.maximum, min_signed=np.minimum)
UNSIGNED = dict(div_unsigned=np.floor_divide, max_unsigned=np.maximum, min_unsigned=np.minimum)
OPS = {f"linalg.{name}": name for name in ELEMENTWISE if name not in ("fill", "copy")}
OPS |= {f"linalg.elementwise kind=#linalg.elementwise_kind<{name}>": name for name in KINDS}


def tensor(shape, element="i32"):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


@pytest.mark.parametrize("op", OPS)
def test_an_elementwise_op_computes_its_function(op):
    name, type = OPS[op], tensor([6], "f32" if OPS[op] in FLOATS else "i32")
    x, y = np.array([[2.5, -1.5, 0.25, -7, 3, 0.5], [2, 3, -2, -3, 5, 1]], np.float32)
    inputs = [x, y] if name in FLOATS else [(4 * x).astype(np.int32), y.astype(np.int32)]
    inputs = [x > y, x, y] if name == "select" else inputs[: (ELEMENTWISE | KINDS)[name]]
    names = [f"%in{index}" for index in range(len(inputs))]
    types = [tensor([6], "i1") if array.dtype == bool else type for array in inputs]
    text = f"""func.func @main({", ".join(map("{}: {}".format, names, types))}) -> {type} {{
      %empty = tensor.empty() : {type}
      %out = {op} ins({", ".join(names)} : {", ".join(types)}) outs(%empty : {type}) -> {type}
      return %out : {type}
    }}"""
    with np.errstate(invalid="ignore"):
        expected = (FLOATS | INTEGERS | UNSIGNED)[name](*(x.view(np.uint32) if name in UNSIGNED else x for x in inputs))
    assert_same(run_everywhere(text, inputs, CPUS[:1]), [expected.astype(inputs[-1].dtype)], op)


def test_the_operands_of_elementwise_may_be_transposed_and_broadcast():
    text = """func.func @main(%x: tensor<3x2xi32>, %row: tensor<3xi32>) -> tensor<2x3xi32> {
      %empty = tensor.empty() : tensor<2x3xi32>
      %out = linalg.elementwise kind=#linalg.elementwise_kind<sub>
          indexing_maps = [affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>]
          ins(%x, %row : tensor<3x2xi32>, tensor<3xi32>) outs(%empty : tensor<2x3xi32>) -> tensor<2x3xi32>
      return %out : tensor<2x3xi32>
    }"""
    x, row = np.arange(6, dtype=np.int32).reshape(3, 2), np.array([10, 20, 30], np.int32)
    assert_same(run_everywhere(text, [x, row], CPUS[:1]), [x.T - row], "x.T - row")


def packing_program(shape, packed, layout, padding="padding_value(%fill : i32)"):
    plain, packed = tensor(shape), tensor(packed)
    return f"""func.func @main(%x: {plain}, %fills: tensor<i32>) -> ({packed}, {plain}) {{
      %fill = tensor.extract %fills[] : tensor<i32>
      %tiles = tensor.empty() : {packed}
      %whole = tensor.empty() : {plain}
      %packed = linalg.pack %x {padding} {layout} into %tiles : {plain} -> {packed}
      %unpacked = linalg.unpack %packed {layout} into %whole : {packed} -> {plain}
      return %packed, %unpacked : {packed}, {plain}
    }}"""


@given(st.lists(st.integers(1, 7), min_size=1, max_size=3), st.data())
def test_pack_puts_each_element_in_its_tile_and_unpack_takes_it_back(shape, data):
    outer, inner = (data.draw(st.permutations(range(len(shape)))) for _ in range(2))
    tiles = {axis: data.draw(st.integers(1, 4)) for axis in inner[: data.draw(st.integers(1, len(shape)))]}
    x = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    expected = np.full([*(math.ceil(shape[axis] / tiles.get(axis, 1)) for axis in outer), *tiles.values()], -9, x.dtype)
    for at in np.ndindex(*shape):
        expected[*(at[axis] // tiles.get(axis, 1) for axis in outer), *(at[axis] % tiles[axis] for axis in tiles)] = x[
            at
        ]
    layout = f"outer_dims_perm = {outer} inner_dims_pos = {[*tiles]} inner_tiles = {[*tiles.values()]}"
    text = packing_program(shape, expected.shape, layout)
    assert_same(run_everywhere(text, [x, np.int32(-9)], CPUS[:1]), [expected, x], layout)


@pytest.mark.filterwarnings("error")
def test_a_free_size_is_packed():
    model = qfuse.compile(b"""func.func @main(%x: tensor<?x2xi32>) -> tensor<?x2x4xi32> {
      %c0 = arith.constant 0 : index
      %c4 = arith.constant 4 : index
      %fill = arith.constant -1 : i32
      %rows = tensor.dim %x, %c0 : tensor<?x2xi32>
      %count = arith.ceildivsi %rows, %c4 : index
      %tiles = tensor.empty(%count) : tensor<?x2x4xi32>
      %packed = linalg.pack %x padding_value(%fill : i32) inner_dims_pos = [0] inner_tiles = [%c4] into %tiles
          : tensor<?x2xi32> -> tensor<?x2x4xi32>
      return %packed : tensor<?x2x4xi32>
    }""")
    for rows in (3, 4, 9):
        x = np.arange(2 * rows, dtype=np.int32).reshape(rows, 2)
        expected = np.pad(x, [(0, -rows % 4), (0, 0)], constant_values=-1).reshape(-1, 4, 2).transpose(0, 2, 1)
        np.testing.assert_array_equal(model(x), expected)


@pytest.mark.parametrize(
    ("packed", "layout", "message"),
    [
        ((3, 2), "inner_dims_pos = [0] inner_tiles = [2]", "needs a padding value"),
        ((2, 5), "inner_dims_pos = [0] inner_tiles = [5]", "size 5 into 2 tiles of 5"),
        ((1, 0), "inner_dims_pos = [0] inner_tiles = [0]", "tiles of 0"),
        ((1, 5), "inner_dims_pos = [0] inner_tiles = [4]", "to be the tile sizes"),
        ((1, 5), "inner_dims_pos = [1] inner_tiles = [5]", "distinct inner dimensions"),
        ((1, 5), "outer_dims_perm = [1] inner_dims_pos = [0] inner_tiles = [5]", "a permutation"),
        ((5,), "inner_dims_pos = [0] inner_tiles = [5]", "of rank 2"),
    ],
)
def test_a_packing_that_does_not_fit_is_refused(packed, layout, message):
    with pytest.raises(qfuse.Error, match=message):
        qfuse.compile(packing_program([5], packed, layout, padding="").encode())
