"""Types and attributes as text: what they read as, how they print, and what is refused."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qfuse import ir
from tests.support.op_samples import read


def attribute(text, before="", after=""):
    module = read(f'{before}\n"t.op"() {{a = {text}}} : () -> ()\n{after}', allow_unregistered=True)
    return module.regions[0].block.first.attributes["a"]


@pytest.mark.parametrize(
    "text",
    [
        "si3",
        "tensor<?x0x4xui8>",
        'tensor<2xbf16, "sparse">',
        "memref<*xf32, 1>",
        "memref<2x?xi8, strided<[?, 1], offset: 4>, 2>",
        "vector<2x4xindex>",
        "() -> (() -> i1)",
        "tuple<i32, tensor<2xf32>>",
        "!quant.uniform<u8<1:255>:f32:1, {5.000000e-01:3,0.123456789}>",
        '#t.thing<(a >= b) -> ">"> : tensor<2xi8>',
        "[1, 2 : i8, true, {a, b = @f::@g}]",
        "array<i16: -3, 4>",
        "dense<[[1, 2], [3, 4]]> : tensor<2x2xi48>",
        "dense<0x7FC00000> : tensor<3xf32>",
        "-0.000000e+00 : f16",
        r'"a\22\\\0A\FF"',
        "affine_map<(d0, d1)[s0] -> (d0 * 2 - d1 + 1, (d0 + s0) floordiv 4, d1 * s0)>",
    ],
)
def test_prints_as_written(text):
    assert str(attribute(text)) == text


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("255 : i8", "-1 : i8"),
        ("0x10", "16 : i64"),
        ("dense<[3, 3]> : tensor<2xi8>", "dense<3> : tensor<2xi8>"),
        ("memref<4xi8, affine_map<(i) -> (i)>>", "memref<4xi8>"),
        ("!quant.uniform<i8<-128:127>:f32, 1.0:0>", "!quant.uniform<i8:f32, 1.000000e+00>"),
        ("affine_map<(i, j) -> (j + i - j, (i * 4 + 9) floordiv 2)>", "affine_map<(d0, d1) -> (d0, d0 * 2 + 4)>"),
    ],
)
def test_equal_values_have_one_spelling(text, printed):
    assert str(attribute(text)) == printed


@pytest.mark.parametrize(
    ("digits", "type", "values"),
    [
        ("0501", "9xi1", [1, 0, 1, 0, 0, 0, 0, 0, 1]),
        ("FF", "20xi1", [1] * 20),
        ("01000100FF", "5xi1", [1, 0, 1, 0, 1]),
        ("01", "20xi1", [1] * 20),
        ("0F0708", "3xi4", [-1, 7, -8]),
        ("0F08", "2xui4", [15, 8]),
        ("FEFFFFFFFFFF000000000001", "2xi48", [-2, 2**40]),
        ("C03F00C0", "2xbf16", [1.5, -2]),
        ("0000C03F", "3xf32", [1.5] * 3),
        ("80ff", "2x!quant.uniform<i8:f32, 1.0>", [-128, -1]),
        ("", "0xi8", []),
    ],
)
def test_hexadecimal_constants(digits, type, values):
    assert attribute(f'dense<"0x{digits}"> : tensor<{type}>').array.tolist() == values


def test_resources_are_read_from_the_end_of_the_file():
    section = """{-#
      dialect_resources: {builtin: {w: "0x040000000100FEFF", "a mask": "0x010000000100"}},
      external_resources: {tool: {flag: true}}
    #-}"""
    both = attribute('[dense_resource<w> : tensor<2xi16>, dense_resource<"a mask"> : tensor<2xi1>]', after=section)
    assert [item.array.tolist() for item in both.items] == [[1, -2], [True, False]]


def test_aliases_are_spelled_out_and_locations_skipped():
    aliases = '!t = tensor<2xi8>\n#a = dense<1> : !t\n#loc = loc(callsite("f(" at fused["a.py":1:2]))'
    assert str(attribute('[#a, tuple<!t>, #t.x<"#a">]', aliases, "loc(#loc)")) == (
        '[dense<1> : tensor<2xi8>, tuple<tensor<2xi8>>, #t.x<"#a">]'
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("256 : i8", "out of range"),
        ("200 : si8", "out of range"),
        ("-1 : ui8", "out of range"),
        ("1.5 : i8", "not a value of type"),
        ("1.5 : f128", "not supported"),
        ("0x7E : f8E4M3FN", "not supported"),
        ("dense<[1, 2, 3]> : tensor<2xi8>", "do not match"),
        ("dense<[[1], [2, 3]]> : tensor<3xi8>", "do not match"),
        ('dense<"0x010203"> : tensor<2xi8>', "data size is invalid"),
        ('dense<"0x010203"> : tensor<2xi16>', "whole number"),
        ('dense<"0x0G"> : tensor<1xi8>', "hex digits"),
        ("dense<1> : tensor<?xi8>", "static shape"),
        ("dense<1> : tensor<65536x65536xi8>", "2\\^31"),
        ("dense_resource<__elided__> : tensor<2xi8>", "no data"),
        ("tensor<2xi8, 1, 2>", "unexpected"),
        ("memref<2x2xi8, strided<[1]>>", "layout mismatch"),
        ("!quant.uniform<i8:f32, 0.0>", "positive"),
        ("!quant.uniform<i8<5:-5>:f32, 1.0>", "storage min"),
        ("affine_map<(i) -> (i * i)>", "non-affine"),
        ("affine_map<(i) -> (j)>", "undeclared"),
        ("{a, a}", "duplicate key"),
        ("#missing", "undefined symbol alias"),
        ('"\\q"', "unknown escape"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(ir.Error, match=f"<text>:2:[0-9]+: .*{message}"):
        attribute(text)


@given(st.sampled_from([ir.F16, ir.F32, ir.F64]), st.floats(allow_nan=False))
def test_floats_survive_printing(type, value):
    with np.errstate(over="ignore"):
        written = ir.scalar_attribute(value, type)
    assert attribute(str(written)).value.hex() == written.value.hex()


@given(st.binary())
def test_any_bytes_survive_as_a_string(data):
    written = ir.StringAttr(data.decode("utf-8", "surrogateescape"))
    assert attribute(str(written)) == written


def test_constants_compare_by_type_and_bits():
    def dense(values, element=ir.F32):
        return ir.DenseElements.of(np.array(values, np.float32), element)

    assert dense([np.nan, 1]) == dense([np.nan, 1])
    assert dense([0.0]) != dense([-0.0])
    assert dense([1]) != dense([1], ir.F64)
    assert len({dense([2, 2]), ir.DenseElements(ir.TensorType((2,), ir.F32), 2)}) == 1


def _grow(smaller):
    """Pairs of an expression and a Python function that computes the same."""
    divisors = st.integers(1, 5)
    return st.one_of(
        st.builds(lambda a, b: (a[0] - b[0], lambda p: a[1](p) - b[1](p)), smaller, smaller),
        st.builds(lambda a, n: (a[0] * n + 1, lambda p: a[1](p) * n + 1), smaller, st.integers(-4, 4)),
        st.builds(lambda a, n: (a[0] // n, lambda p: a[1](p) // n), smaller, divisors),
        st.builds(lambda a, n: (a[0] % n, lambda p: a[1](p) % n), smaller, divisors),
        st.builds(lambda a, n: (a[0].ceildiv(n), lambda p: -(-a[1](p) // n)), smaller, divisors),
    )


@given(st.recursive(st.sampled_from([(ir.dims(2)[i], lambda p, i=i: p[i]) for i in (0, 1)]), _grow))
def test_affine_expressions_keep_their_values_bounds_and_text(pair):
    expression, function = pair
    points = np.indices((5, 7))
    expected, (low, high) = function(points), expression.limits((5, 7))
    assert (expression.evaluate(points) == expected).all()
    assert low <= expected.min() <= expected.max() <= high
    map = ir.AffineMap.of(2, [expression])
    assert attribute(str(map)) == map
    swapped = map.compose(ir.AffineMap.of(2, ir.dims(2)[::-1]))
    assert (swapped.evaluate(points)[0] == function(points[::-1])).all()
