"""Reading GraphDefs and their configs, and fake quantization."""

import pickle
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qfuse
from qfuse import ir
from qfuse.api.regions import fused_regions
from qfuse.dialects.tf import protos
from tests.support.quantized import product_types, quantized_module, run_both_ways, steps_apart
from tests.support.running import load, run_everywhere

RANDOM = np.random.default_rng(1)


def node(name, op, *inputs, **attributes):
    fields = [f'input: "{each}"' for each in inputs]
    fields += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attributes.items()]
    return f'node {{ name: "{name}" op: "{op}" {" ".join(fields)} }}\n'


def shape(*sizes):
    return " ".join(f"dim {{ size: {size} }}" for size in sizes)


def const(name, values, sizes=None):
    array = np.asarray(values)
    type, field = ("FLOAT", "float_val") if array.dtype.kind == "f" else ("INT32", "int_val")
    contents = f"tensor_shape {{ {shape(*(sizes or array.shape))} }} {field}: {array.ravel().tolist()}"
    return node(name, "Const", value=f"tensor {{ dtype: DT_{type} {contents} }}")


def placeholder(*sizes):
    return node("x", "Placeholder", dtype="type: DT_FLOAT", shape=f"shape {{ {shape(*sizes)} }}")


def fake(name, input, low, high, **attributes):
    op = "FakeQuantWithMinMaxVars" + "PerChannel" * np.ndim(low)
    limits = const(f"{name}/min", low) + const(f"{name}/max", high)
    return limits + node(name, op, input, f"{name}/min", f"{name}/max", **attributes)


def binary(text):
    return protos.parse("GraphDef", text, ir.Location()).SerializeToString()


SUM = (
    placeholder(-1, 3) + const("c", [1.0, 2.0], [3]) + node("sum", "AddV2", "x", "c:0", "^c") + node("y", "Neg", "sum")
)
CONFIG = 'feed { id { node_name: "x" } name: "rows" shape { dim { size: 2 } dim { size: 3 } } }\n'
CONFIG += 'fetch { id { node_name: "sum" } }\n'
X = np.arange(6, dtype=np.float32).reshape(2, 3)
FORMS = {
    "text": SUM.encode(),
    "binary": binary(SUM),
    "windows": b"\xef\xbb\xbf# saved in Notepad\r\n" + SUM.replace("\n", "\r\n").encode(),
    "unsorted": "".join(reversed(SUM.splitlines(keepends=True))).encode() + b"versions { producer: 27 }",
}


@pytest.mark.parametrize("form", FORMS)
def test_without_a_config_placeholders_are_fed_and_unused_nodes_fetched(form):
    model = qfuse.compile(FORMS[form])
    assert [(spec.name, spec.shape) for spec in model.inputs] == [("x", (-1, 3))]
    np.testing.assert_array_equal(model(X), -(X + np.float32([1, 2, 2])))


def test_a_config_may_be_a_path_or_text_or_binary(tmp_path):
    (path := tmp_path / "my config.pbtxt").write_text(CONFIG)
    for config in (path, str(path), CONFIG.encode(), protos.parse("Config", CONFIG, None).SerializeToString()):
        model = qfuse.interpret(SUM.encode(), config=config)
        np.testing.assert_array_equal(model(rows=X), X + np.float32([1, 2, 2]))


def test_a_feed_replaces_what_computes_it():
    graph = node("a", "Mystery", T="type: DT_INT32") + node("b", "Square", "a")
    config = b'feed { id { node_name: "a" } shape {} } fetch { id { node_name: "b" } }'
    assert qfuse.interpret(graph.encode(), config=config)(np.int32(7)) == 49


def test_a_config_is_read_once(tmp_path):
    (path := tmp_path / "config").write_text(CONFIG)
    model = qfuse.interpret(SUM.encode(), config=path)
    path.write_text("damaged")
    assert pickle.loads(pickle.dumps(model)).inputs[0].name == "rows"
    with pytest.raises(qfuse.Error, match=re.escape(str(path))):
        qfuse.interpret(SUM.encode(), config=path)


BAD_CONFIGS = {
    "no field named": 'fetsh { id { node_name: "y" } }',
    "no fetches": 'feed { id { node_name: "x" } }',
    "does not feed the placeholders 'x'": 'fetch { id { node_name: "y" } }',
    "no node named 'z'": 'fetch { id { node_name: "z" } }',
    "'c:1' does not exist": 'fetch { id { node_name: "c" output_index: 1 } }',
    "fed twice": CONFIG * 2,
    "unlike in the config": 'fetch { id { node_name: "c" } type: DT_INT32 }',
    "freeze the graph": 'variable { node_name: "c" }',
}


@pytest.mark.parametrize("message", BAD_CONFIGS)
def test_a_bad_config_is_refused_with_its_cause(message):
    with pytest.raises(qfuse.Error, match=message):
        qfuse.interpret(SUM.encode(), config=BAD_CONFIGS[message].encode())


BAD_GRAPHS = {
    "unsupported operators: Assign, VariableV2": node("v", "VariableV2") + node("y", "Assign", "v", "x"),
    "cycle": node("a", "Neg", "b") + node("b", "Neg", "a") + node("y", "Add", "x", "b"),
    "two nodes are named 'x'": const("x", 1),
    "has 3 values": const("c", [1.0, 2.0, 3.0], [2]) + node("y", "Add", "x", "c"),
    "cannot have the shape": const("c", 1.0, [2**20, 2**20]) + node("y", "Add", "x", "c"),
    "unsupported element type DT_STRING": node("y", "Cast", "x", DstT="type: DT_STRING"),
    "min < max": fake("y", "x", 1.0, 1.0),
    "finite limits": fake("y", "x", 0.0, np.inf),
    "2 to 16 bits": fake("y", "x", 0.0, 1.0, num_bits="i: 99"),
    "one pair for each index": fake("y", "x", [0.0, 0.0], [1.0, 1.0]),
    "must be a constant": node("y", "FakeQuantWithMinMaxVars", "x", "x", "x"),
    "training mode": node("y", "FusedBatchNormV3", *"xxxxx"),
    "Conv2D node 'y'.*'strides' is missing": node("y", "Conv2D", "x", "x"),
    "damaged or cut short": 'node { name: "y',
}


@pytest.mark.parametrize("message", BAD_GRAPHS)
def test_a_bad_graph_is_refused_with_its_cause(message):
    with pytest.raises(qfuse.Error, match=message):
        qfuse.interpret((placeholder(2, 3) + BAD_GRAPHS[message]).encode())


def test_a_long_chain_needs_no_recursion():
    chain = "".join(node(f"n{index}", "Identity", f"n{index - 1}" if index else "x") for index in range(3000))
    np.testing.assert_array_equal(qfuse.interpret((placeholder(2, 3) + chain).encode())(X), X)


@pytest.mark.parametrize(
    ("low", "high", "attributes", "expected"),
    [
        (0.0, 255.0, {}, [0, 0, 1, 2, 3, 255]),
        (-0.4, 254.6, {}, [0, 0, 1, 2, 3, 255]),
        (-0.6, 254.4, {}, [-1, 0, 1, 2, 3, 254]),
        (-3.0, 3.0, dict(num_bits="i: 3", narrow_range="b: true"), [-3, 0, 1, 2, 3, 3]),
        (0.0, 0.0, {}, [0] * 6),
    ],
)
def test_fake_quantization_shifts_its_range_to_hold_zero_and_rounds_ties_up(low, high, attributes, expected):
    graph = placeholder(6) + fake("y", "x", low, high, **attributes)
    assert run_everywhere(graph.encode(), [np.float32([-9, -0.5, 0.5, 1.5, 2.5, 999])])[0].tolist() == expected


def network(op="DepthwiseConv2dNative"):
    weights = RANDOM.normal(size=(2, 3, 3, 2)) * 0.4
    reach, window = np.abs(weights).max((0, 1, 2)), dict(strides="list { i: [1, 2, 1, 1] }", padding='s: "SAME"')
    return "".join(
        [
            placeholder(1, 5, 4, 3) + fake("qx", "x", -2.0, 2.5),
            const("w", weights) + fake("qw", "w", -reach, reach, narrow_range="b: true"),
            node("conv", op, "qx", "qw", **window) + const("b", RANDOM.normal(size=2 if op == "Conv2D" else 6)),
            node("biased", "BiasAdd", "conv", "b") + node("relu", "Relu6", "biased") + fake("y", "relu", -1.0, 4.1),
        ]
    )


@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2dNative"])
def test_a_fake_quantized_layer_is_one_kernel_in_integers(op):
    graph = network(op).encode()
    assert 'logical_kernel = "generic.biased_conv_relu6"' in fused_regions(graph)
    assert product_types(quantized_module(graph)) == ["integers"]
    (as_written,), (in_integers,) = run_both_ways(graph, [RANDOM.normal(size=(1, 5, 4, 3)).astype(np.float32)])
    assert steps_apart(in_integers, as_written, 0.02).max() <= 1


NETWORK = binary(network())


@settings(max_examples=300)
@given(st.integers(0, len(NETWORK) - 1), st.integers(0, 255))
def test_a_damaged_file_runs_or_is_refused(position, byte):
    damaged = NETWORK[:position] + bytes([byte]) + NETWORK[position + 1 :]
    try:
        model = qfuse.interpret(damaged)
        quantized_module(damaged)
        result = model(*(np.ones(np.abs(spec.shape).astype(int), spec.dtype) for spec in model.inputs))
    except qfuse.Error as error:
        assert str(error).startswith("<bytes>: ")
    else:
        assert [each.dtype for each in (result if isinstance(result, tuple) else [result])] == [
            spec.dtype for spec in model.outputs
        ]


def test_an_attribute_that_is_not_honoured_is_refused_with_the_unknown_ops():
    hints = dict(T="type: DT_FLOAT", _output_shapes="list { }", grad_a="b: true")
    graph = placeholder(2, 2) + node("y", "MatMul", "x", "x", **hints)
    assert qfuse.interpret(graph.encode())(np.ones((2, 2), np.float32)).tolist() == [[2, 2]] * 2
    graph += node("z", "Relu", "y", threshold="f: 1") + node("p", "MaxPool", "z", ceil_mode="b: true")
    with pytest.raises(qfuse.Error, match=r"Fancy, MaxPool with the attribute 'ceil_mode', Relu with .*'threshold'"):
        qfuse.interpret((graph + node("q", "Fancy", "p")).encode())


@pytest.mark.parametrize(("truncate", "expected"), [("true", 1), ("false", 1 + 2**-23)])
def test_a_cast_may_truncate(truncate, expected):
    graph = placeholder(3).replace("FLOAT", "DOUBLE")
    graph += node("y", "Cast", "x", SrcT="type: DT_DOUBLE", DstT="type: DT_FLOAT", Truncate=f"b: {truncate}")
    x = np.array([1 + 3 * 2**-25, -1 - 3 * 2**-25, np.int64(0x7FF0000000000001).view(np.float64)])
    np.testing.assert_array_equal(run_everywhere(graph.encode(), [x], tolerance=0)[0], [expected, -expected, np.nan])


def test_the_cast_of_the_tf_dialect_refuses_to_truncate():
    with pytest.raises(qfuse.Error, match="Truncate"):
        qfuse.interpret(b"""func.func @main(%x: tensor<f64>) -> tensor<f32> {
          %y = "tf.Cast"(%x) {Truncate = true} : (tensor<f64>) -> tensor<f32>
          return %y : tensor<f32>
        }""")


@pytest.mark.parametrize("extra", [b"", b"more"])
def test_a_large_constant_is_read_in_place(extra):
    graph = protos.parse(
        "GraphDef", placeholder(2000) + const("c", [0.0], [2000]) + node("y", "AddV2", "x", "c"), ir.Location()
    )
    values = RANDOM.standard_normal(2000, np.float32)
    graph.node[1].attr[0].value.tensor.tensor_content = values.tobytes() + extra
    data = graph.SerializeToString()
    if extra:
        with pytest.raises(qfuse.Error, match="has 8004 bytes"):
            qfuse.interpret(data)
        return
    (constant,) = (op.results[0].constant for op in load(data).walk() if op.name == "mhlo.constant")
    assert np.shares_memory(constant, np.frombuffer(data, np.uint8))
    np.testing.assert_array_equal(qfuse.compile(data)(values), 2 * values)
