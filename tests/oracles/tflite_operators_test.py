"""Random models, and the corners of rounding, against LiteRT's reference kernels and TensorFlow Lite Micro."""

import contextlib

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import qfuse
from qfuse.frontends.tflite.micro import MATCHED
from tests.support import tflite_oracle as oracle
from tests.support import tflite_programs as programs
from tests.support import tflite_random
from tests.support import tflite_recipes as recipes
from tests.support.running import CPUS, assert_same, run_everywhere
from tests.support.tflite_builder import Graph, Tensor, constant, serialize

BYTES = np.arange(-128, 128, dtype=np.int8)
# Their recipes also choose options and result types that one side or the other refuses.
PARTLY_IN_MICRO = ["ARG_MAX", "ARG_MIN", "CAST", "GATHER", "QUANTIZE", "RELU6", "STRIDED_SLICE"]


def check(model, calls, reference="litert", make=qfuse.interpret):
    expected = (
        oracle.micro(model, calls) if reference == "tflm" else [each.outputs for each in oracle.litert(model, calls)]
    )
    ours = make(model, reference=reference)
    for index, (inputs, wanted) in enumerate(zip(calls, expected, strict=True)):
        results = ours(*inputs)
        assert_same(results if isinstance(results, tuple) else [results], wanted, f"call {index}")


def several(variants, seeds=range(2)):
    """One model of independent operators, since starting the oracle takes longer than running it."""
    sampler = tflite_random.Sampler(0, np.int8)
    for seed in seeds:
        for name, dtype in variants:
            sampler.rng, sampler.dtype, sampler.samples = (
                np.random.default_rng([seed, *name.encode()]),
                np.dtype(dtype),
                {},
            )
            recipes.RECIPES[name](sampler, sampler.image())
    return sampler.case()


@pytest.mark.parametrize("name", [name for name in recipes.RECIPES if name != "Convolution2DTransposeBias"])
def test_operator(name):
    check(*several([variant for variant in recipes.VARIANTS if variant[0] == name]))


@pytest.mark.parametrize("seed", [1, 3, 12])
def test_detection_scores_are_equal_with_any_zero_point(seed):
    model, calls = recipes.one_op("TFLite_Detection_PostProcess", "uint8", seed)
    (answer,) = oracle.litert(model, calls[:1])
    assert_same(qfuse.compile(model)(*calls[0]), answer.outputs, "against LiteRT", tolerance=0)


@pytest.mark.parametrize("seed", range(4))
def test_regular_suppression_of_many_boxes_with_equal_scores(seed):
    sampler = tflite_random.Sampler(seed, np.uint8)
    recipes.detection("TFLite_Detection_PostProcess", sampler, None, use_regular_nms=True, detections_per_class=3)
    check(*sampler.case(), make=qfuse.compile)


@pytest.mark.parametrize(("sigma", "least"), [(0, 0.2), (0.5, 0.2), (0.1, -9)])
def test_suppression_repeats_an_empty_box_and_may_be_soft(sigma, least):
    graph = Graph([programs.floats(40, 4), programs.floats(40)])
    limits = [constant(25, np.int32), *(constant(number, np.float32) for number in (0.5, least, sigma))]
    outputs = [Tensor((), dtype) for dtype in (np.int32, np.float32, np.int32)]
    model, rng = (
        graph.serialize(graph.add("NON_MAX_SUPPRESSION_V5", [*graph.inputs, *limits], outputs)),
        np.random.default_rng(0),
    )
    calls = [
        [rng.integers(0, 4 + call, (40, 4)).astype(np.float32), rng.normal(0.5, 1, 40).astype(np.float32)]
        for call in range(40)
    ]
    check(model, calls, make=qfuse.compile)


def _matches_micro(name, dtype):
    return dtype in MATCHED.get(name.partition("/")[0], ()) and "hybrid" not in name


@pytest.mark.parametrize("part", range(8))
def test_operators_that_claim_to_match_micro(part):
    variants = [each for each in recipes.VARIANTS[part::8] if each[0] not in PARTLY_IN_MICRO and _matches_micro(*each)]
    assert len(variants) > 10
    check(*several(variants), reference="tflm")


@pytest.mark.parametrize("name", PARTLY_IN_MICRO)
def test_operators_that_micro_has_in_part(name):
    checked = 0
    for seed in range(12):
        if checked >= len(MATCHED[name]):
            break
        with contextlib.suppress(oracle.OracleRefusedError, qfuse.Error):
            check(*recipes.one_op(name, MATCHED[name][seed % len(MATCHED[name])], seed), reference="tflm")
            checked += 1
    assert checked


@pytest.mark.parametrize("name", tflite_random.RECIPES)
@pytest.mark.parametrize("seed", [10, 11])
def test_layer_on_every_target(name, seed):
    case = tflite_random.one_op(name, seed)
    (answer,) = oracle.litert(case.model, case.calls[:1])
    assert_same(run_everywhere(case.model, case.calls[0], CPUS), answer.outputs, "against LiteRT")


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("seed", range(10, 13))
def test_random_graph_compiled(dtype, seed):
    check(*recipes.graph(dtype, seed), make=qfuse.compile)


@pytest.mark.parametrize("reference", ["litert", "tflm"])
@pytest.mark.parametrize(
    ("name", "scales", "zero_point"),
    [
        ("HARD_SWISH", (0.03444558009505272, 0.025321654975414276), 0),
        ("RSQRT", (0.03272700682282448, 0.005904397927224636), -128),
    ],
)
def test_scales_at_which_float32_and_float64_give_other_tables(name, scales, zero_point, reference):
    graph = Graph([Tensor((256,), np.int8, scales[0], zero_point)])
    check(
        graph.serialize([graph.add(name, graph.inputs, Tensor((256,), np.int8, scales[1], -100))]), [[BYTES]], reference
    )


@pytest.mark.parametrize("reference", ["litert", "tflm"])
def test_scales_at_which_float32_and_float64_give_other_products(reference):
    scales, column = (0.0644373968243599, 0.050561316311359406, 0.188422292470932), BYTES.reshape(-1, 1)
    graph = Graph([Tensor((256, 1), np.int8, scales[0]), Tensor((1, 256), np.int8, scales[1])])
    outputs = [
        graph.add("BATCH_MATMUL", graph.inputs, Tensor((256, 256), np.int8, scales[2]), adj_x=False),
        graph.add("MUL", graph.inputs, Tensor((256, 256), np.int8, scales[2]), fused_activation_function="NONE"),
    ]
    check(graph.serialize(outputs), [[column, column.T.copy()]], reference)


def test_an_lstm_long_enough_to_show_that_its_scales_are_float32():
    sampler = tflite_random.Sampler(4, np.int8)
    recipes.RECIPES["UNIDIRECTIONAL_SEQUENCE_LSTM"](sampler, None, extent=(120, 120))
    model, calls = sampler.case()
    check(model, calls[:2], make=qfuse.compile)


def test_activation_limits_that_fall_on_a_tie():
    graph, outputs = Graph([Tensor((256,), np.int8, 0.05)]), []
    for steps in range(201, 256, 2):
        for activation, span in (("RELU_N1_TO_1", 2), ("RELU6", 12)):
            result = dict(shape=(256,), dtype=np.int8, scale=span / steps, zero_point=-9)
            outputs.append(graph.add(activation, graph.inputs, Tensor(**result)))
            outputs.append(graph.add("ADD", graph.inputs * 2, Tensor(**result), fused_activation_function=activation))
    check(graph.serialize(outputs), [[BYTES]])


@pytest.mark.parametrize("name", ["ADD", "SUB"])
def test_int16_with_power_of_two_scales(name):
    values = np.random.default_rng(0).integers(-(2**15), 2**15, (2, 500)).astype(np.int16)
    graph = Graph([Tensor((500,), np.int16, 2**-12), Tensor((500,), np.int16, 2**-15)])
    result = graph.add(name, graph.inputs, Tensor((500,), np.int16, 2**-12), pot_scale_int16=True)
    check(graph.serialize([result]), [list(values)])


def test_weights_that_are_dequantized_for_each_channel():
    graph, weights = Graph([programs.floats(2, 3)]), constant(BYTES[::43].reshape(2, 3), scale=[0.1, 0.3])
    check(
        graph.serialize(
            [
                graph.add(
                    "MUL",
                    [*graph.inputs, graph.add("DEQUANTIZE", [weights], programs.floats(2, 3))],
                    programs.floats(2, 3),
                )
            ]
        ),
        [[np.full((2, 3), 0.7, np.float32)]],
    )


def test_floats_that_are_huge_or_not_numbers():
    values = np.array([np.nan, 1, np.inf, -np.inf, 3e9, -3e9, -0.0, -1.5, 300.7, 4e4, 1e20], np.float32)
    graph = Graph([programs.floats(len(values))])
    outputs = [
        graph.add("CAST", graph.inputs, Tensor((), dtype)) for dtype in (np.int32, np.int64, np.int16, np.uint8, bool)
    ]
    outputs.append(graph.add("MUL", graph.inputs * 2, programs.floats(), fused_activation_function="NONE"))
    for make in (qfuse.interpret, qfuse.compile):
        check(graph.serialize(outputs), [[values]], make=make)


@pytest.mark.parametrize("seed", range(8))
def test_mediapipes_transposed_convolution_is_a_cut_of_the_builtin_one(seed):
    model, calls = recipes.one_op("Convolution2DTransposeBias", "float32", seed)
    parsed = schema.ModelT.InitFromPackedBuf(model)
    (op,), tensors, (x,) = parsed.subgraphs[0].operators, parsed.subgraphs[0].tensors, calls[0]
    filter, bias = (
        constant(parsed.buffers[each.buffer].data.view(np.float32).reshape(each.shape)) for each in tensors[1:3]
    )
    padding, across, down = op.customOptions.view(np.int32)
    last, size = np.array(x.shape[1:3]) - 1, np.array(filter.shape[1:3])
    whole, cut = last * (down, across) + size, np.maximum(size - 1 - last % (down, across), 0) * (padding == 1)
    graph, options = Graph([programs.floats(*x.shape)]), dict(padding="VALID", stride_h=down, stride_w=across)
    inputs = [constant([len(x), *whole, filter.shape[0]], np.int32), filter, *graph.inputs, bias]
    (answer,) = oracle.litert(
        graph.serialize([graph.add("TRANSPOSE_CONV", inputs, programs.floats(), **options)]), [[x]]
    )
    expected = answer.outputs[0][:, *map(slice, cut // 2, whole - cut + cut // 2)]
    assert_same([qfuse.interpret(model)(x)], [expected], "against LiteRT")


@pytest.mark.parametrize(("reference", "kept"), [("litert", np.int16), ("tflm", np.int16), ("tflm", np.int8)])
def test_svdf_over_many_calls(reference, kept):
    sampler = tflite_random.Sampler(1, np.int8)
    for _ in range(12):
        recipes.RECIPES["SVDF"](sampler, None, kept=kept)
    model, (first, *_) = sampler.case()
    check(model, [[sampler.rng.permuted(x) for x in first] for _ in range(300)], reference, make=qfuse.compile)


@pytest.mark.parametrize("reference", ["litert", "tflm"])
def test_an_output_that_is_quantized_to_32_bits(reference):
    graph = Graph([Tensor((2**16,), np.int16, 0.003)])
    model = graph.serialize([graph.add("QUANTIZE", graph.inputs, Tensor((2**16,), np.int32, 7e-5, 11))])
    check(model, [[np.arange(-(2**15), 2**15, dtype=np.int16)]], reference, make=qfuse.compile)


def test_sparse_weights_and_composites():
    check(programs.composite(), [[np.array([2, 3], np.float32)]])
    for dtype in (np.float32, np.float16, np.int8):
        check(programs.sparse_blocks(dtype)[0], [[np.ones((6, 6), np.float32)]])


def test_state_and_control_flow():
    check(serialize(programs.accumulator_graphs()), [[np.array([step, 0.5], np.float32)] for step in range(3)])
    check(programs.loop(), [[np.array([9, 11, 50], np.uint8), np.array(count, np.int32)] for count in range(4)])
    check(programs.branch(), [[np.array([condition]), np.array([2, 3], np.float32)] for condition in (True, False)])


def test_litert_reads_past_a_row_where_its_bilinear_step_rounds_up():
    graph, size = Graph([Tensor((1, 2, 33, 1), np.int8, 1.0)]), constant([2, 513], np.int32)
    resized = graph.add("RESIZE_BILINEAR", [*graph.inputs, size], Tensor((), np.int8, 1.0), align_corners=False)
    model, x = graph.serialize([resized]), np.int8([10, 90]).repeat(33).reshape(1, 2, 33, 1)
    theirs, ours = oracle.litert(model, [[x]])[0].outputs[0][0, 0, :, 0], qfuse.compile(model)(x)[0, 0, :, 0]
    assert ours.tolist() == [10] * 513 and theirs.tolist() == [10] * 512 + [90]
