"""StableHLO text as JAX and others write it."""

import numpy as np
import pytest

import qfuse

LOADS = pytest.mark.parametrize("load", [qfuse.interpret, qfuse.compile])
IDS = np.int32([4, 5, 6])


def program(argument, result, body, others=""):
    return f"func.func @main(%x: {argument}) -> {result} {{\n{body}\nreturn %r : {result}\n}}\n{others}".encode()


def with_length(result, body):
    """%n holds the length of a vector of integers, and %s is [length, 1]."""
    sizes = """%size = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xi32>) -> tensor<i32>
      %n = stablehlo.reshape %size : (tensor<i32>) -> tensor<1xi32>
      %one = stablehlo.constant dense<1> : tensor<1xi32>
      %zero = stablehlo.constant dense<0> : tensor<1xi32>
      %s = stablehlo.concatenate %n, %one, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
    """
    return program("tensor<?xi32>", result, f"{sizes}{body} -> {result}")


ONE = "tensor<1xi32>"
SHORT_DATA = {
    "reshape": ("?x1", "%r = stablehlo.dynamic_reshape %x, %s : (tensor<?xi32>, tensor<2xi32>)", IDS[:, None]),
    "tensor reshape": ("?x1", "%r = tensor.reshape %x(%s) : (tensor<?xi32>, tensor<2xi32>)", IDS[:, None]),
    "broadcast": (
        "?x1",
        "%r = stablehlo.dynamic_broadcast_in_dim %x, %s, dims = [0] : (tensor<?xi32>, tensor<2xi32>)",
        IDS[:, None],
    ),
    "slice": (
        "?",
        f"%r = stablehlo.real_dynamic_slice %x, %zero, %n, %one : (tensor<?xi32>, {ONE}, {ONE}, {ONE})",
        IDS,
    ),
    "pad": (
        "?",
        f"""%r = stablehlo.dynamic_pad %x, %size, %one, %zero, %zero
            : (tensor<?xi32>, tensor<i32>, {ONE}, {ONE}, {ONE})""",
        [3, *IDS],
    ),
    "gather": (
        "?x1",
        f"""%table = stablehlo.iota dim = 0 : tensor<9xi32>
        %r = "stablehlo.dynamic_gather"(%table, %x, %one) {{dimension_numbers = #stablehlo.gather<offset_dims = [1],
            start_index_map = [0], index_vector_dim = 1>}} : (tensor<9xi32>, tensor<?xi32>, {ONE})""",
        IDS[:, None],
    ),
}


@LOADS
@pytest.mark.parametrize("name", SHORT_DATA)
def test_a_short_vector_of_integers_is_not_taken_for_a_shape(load, name):
    shape, body, expected = SHORT_DATA[name]
    assert load(with_length(f"tensor<{shape}xi32>", body))(IDS).tolist() == np.asarray(expected).tolist()


def test_a_size_that_the_data_decides_is_refused():
    body = f"%r = stablehlo.dynamic_iota %x, dim = 0 : ({ONE}) -> tensor<?xi32>"
    with pytest.raises(qfuse.Error, match="sizes that follow from the shapes"):
        qfuse.compile(program(ONE, "tensor<?xi32>", body))(np.int32([2]))


def function(name, body, visibility=""):
    return f"func.func {visibility} @{name}(%x: {ONE}) -> {ONE} {{ {body} \n return %r : {ONE} }}\n"


@LOADS
@pytest.mark.parametrize("visibility", ["", "private"])
def test_only_the_functions_that_the_entry_calls_matter(load, visibility):
    others = function("negate", f"%r = stablehlo.negate %x : {ONE}", visibility)
    others += function("sum", f'%r = "stablehlo.all_reduce"(%x) : ({ONE}) -> {ONE}', visibility)
    others += function("outer", f"%r = func.call @sum(%x) : ({ONE}) -> {ONE}")
    text = program(ONE, ONE, f"%r = func.call @negate(%x) : ({ONE}) -> {ONE}", others)
    assert load(text)(np.int32([2])) == -2
    with pytest.raises(qfuse.Error, match="all_reduce"):
        load(text, entry="outer")


def dot(precision):
    types = f"lhs_precision_type = {precision}, rhs_precision_type = {precision}, accumulation_type = f32"
    counts = "lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 1"
    return f"""%r = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0],
        algorithm = <{types}, {counts}, allow_imprecise_accumulation = false> : (!t, !t) -> !t"""


def accuracy(fields):
    return f"%r = stablehlo.exponential %x {{result_accuracy = #stablehlo.result_accuracy<{fields}>}} : !t"


def compare(kind):
    return f"""%i = stablehlo.convert %x : (!t) -> tensor<1x1xi32>
        %c = stablehlo.compare LE, %i, %i, {kind} : (tensor<1x1xi32>, tensor<1x1xi32>) -> tensor<1x1xi1>
        %r = stablehlo.convert %c : (tensor<1x1xi1>) -> !t"""


@pytest.mark.parametrize(
    ("name", "refused", "accepted", "value"),
    [
        ("algorithm", dot("bf16"), dot("f32"), 4),
        (
            "result_accuracy",
            accuracy("ulps = 1, mode = #stablehlo.result_accuracy_mode<TOLERANCE>"),
            accuracy("mode = #stablehlo.result_accuracy_mode<DEFAULT>"),
            np.exp(2),
        ),
        ("compare_type", compare("UNSIGNED"), compare("SIGNED"), 1),
        ("shift", "%r = tosa.abs %x {shift = 1} : (!t) -> !t", "%r = tosa.abs %x {my.shift = 1} : (!t) -> !t", 2),
    ],
    ids=lambda value: str(value)[:12],
)
def test_an_attribute_is_honoured_or_refused(name, refused, accepted, value):
    def load(body):
        return qfuse.interpret(b"!t = tensor<1x1xf32>\n" + program("!t", "!t", body))

    assert load(accepted)(np.float32([[2]])) == pytest.approx(value)
    with pytest.raises(qfuse.Error, match=f"unsupported: .* with {name} = "):
        load(refused)
