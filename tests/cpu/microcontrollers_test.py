"""The plans and the epilogues of small CPUs, on the definitions of their instructions."""

import functools
import re
from dataclasses import replace

import numpy as np
import pytest

import qfuse
from qfuse.api import pipeline
from qfuse.api.compiler import generate
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.dialects.kernel.parts import kernels_in
from tests.support.layers import Layers, awkward_network, lowered_kernels, op_names
from tests.support.running import SPEED, assert_same, load, run_compiled, run_everywhere
from tests.support.tflite_builder import Graph, Tensor, constant
from tests.support.tflite_recipes import one_op

CPUS = ("cortex-m4", "cortex-m55", "cortex-m0plus", "sifive-e31")
MEMORY = pipeline.Goal(optimize="memory")


def assert_exact(case, cpu, goal=SPEED):
    machine = jit_machine(cpu)
    machine = replace(machine, target=replace(machine.target, address_bits=32))
    expected = qfuse.interpret(case.model)(*case.calls[0])
    assert len(np.unique(expected)) > 4
    assert_same(run_compiled(load(case.model), case.calls[0], machine, goal), [expected], cpu)


def plans(model, cpu, goal=SPEED):
    return [Plan.of(op) for op in lowered_kernels(model, cpu, goal) if Plan.of(op).dot]


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("gathers", [False, True])
@pytest.mark.parametrize("excess", [-1, 0, 1])
def test_a_contraction_one_under_at_and_one_over_its_tile(monkeypatch, cpu, gathers, excess):
    tile = dict(rows=1, columns=2, blocks=1 if cpu == "cortex-m55" else 2, gathers=gathers)

    def observe(finished, module):
        for op in kernels_in(module) if finished.FLAG == "bufferize-kernels" else ():
            if Plan.of(op).dot:
                replace(Plan.of(op), **tile).attach(op)

    monkeypatch.setattr(pipeline, "lower", functools.partial(pipeline.lower, observe=observe))
    layers = Layers(excess + 1)
    # The first layer reads the caller's buffer, which ends at a guard page.
    hidden = layers.conv(layers.input((1, 3, 6 + excess, 48 + excess)), 32 + excess, activation="RELU")
    assert_exact(layers.case([layers.conv(hidden, 8 + excess, size=3)]), cpu)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("goal", [SPEED, MEMORY], ids=["speed", "memory"])
def test_awkward_layers(cpu, goal):
    assert_exact(awkward_network(), cpu, goal)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("groups", "depth", "width"), [(9, 4, 4), (2, 17, 20), (5, 3, 3)])
def test_a_grouped_convolution(cpu, groups, depth, width):
    layers = Layers(groups)
    case = layers.case([layers.conv(layers.input((1, 4, 7, groups * depth)), groups * width, size=3, groups=groups)])
    (plan,) = plans(case.model, cpu)
    assert ("/" in plan.dot) == (cpu != "cortex-m55" or width % 4 == 0)
    assert_exact(case, cpu)


def dense(weights, scale=0.01):
    layers = Layers(1)
    x = layers.input((5, weights.shape[1]))
    inputs = [x, constant(weights, np.int8, scale=scale), None]
    return layers.case([layers.add("FULLY_CONNECTED", inputs, (5, len(weights)), fused_activation_function="NONE")])


@pytest.mark.parametrize("cpu", CPUS)
def test_inputs_that_no_channel_needs_take_no_flash(cpu):
    rng = np.random.default_rng(0)
    case = dense(rng.choice([-128, 127], (40, 400)) * (rng.random(400) < 0.2))
    assert [plan.gathers for plan in plans(case.model, cpu)] == [True]
    assert len(generate(load(case.model), jit_machine(cpu), SPEED)[0].constants) < 40 * 400 / 3
    assert_exact(case, cpu)


@pytest.mark.parametrize("cpu", CPUS[:2])
def test_weights_that_are_all_zero(cpu):
    case = dense(np.zeros((3, 20)))
    run_everywhere(case.model, case.calls[0], cpus=(cpu,))


def test_a_deep_layer_is_gathered_in_the_arena_only_for_speed():
    layers = Layers()
    case = layers.case([layers.conv(layers.input((1, 8, 8, 32)), 32, size=3)])
    assert [plans(case.model, "cortex-m4", goal)[-1].gathers for goal in (SPEED, MEMORY)] == [True, False]
    assert_exact(case, "cortex-m4", pipeline.Goal(threads=2))


def test_padding_with_elements_wider_than_a_register():
    model, calls = one_op("PAD", "int64", 0)
    run_everywhere(model, calls[0], cpus=CPUS[:1])


def scaled(element, result, scale):
    """LiteRT's rounding of a dense layer."""
    limits, type = np.iinfo(f"int{result[1:]}"), f"tensor<?x{element}>"
    return f"""func.func @main(%x: {type}) -> tensor<?x{result}> {{
      %scale = arith.constant 0x{np.float64(scale).view(np.uint64):016X} : f64
      %low = arith.constant {limits.min}.0 : f64
      %high = arith.constant {limits.max}.0 : f64
      %empty = tensor.empty() : tensor<?x{result}>
      %y = linalg.map ins(%x : {type}) outs(%empty : tensor<?x{result}>) (%a: {element}, %old: {result}) {{
        %real = arith.sitofp %a : {element} to f64
        %product = arith.mulf %real, %scale : f64
        %whole = math.round %product : f64
        %above = arith.maximumf %whole, %low : f64
        %within = arith.minimumf %above, %high : f64
        %r = arith.fptosi %within : f64 to {result}
        linalg.yield %r : {result}
      }}
      return %y : tensor<?x{result}>
    }}"""


# Products with the first few are ties, or are so near that only rounding them to 53 bits makes them ties.
@pytest.mark.parametrize("scale", [1 / 256, 1 / 6, 1 / 98, 3 / 1490, 0.7, 41.5, 0.00123456789, 3e-8, 1e-30, 0])
@pytest.mark.parametrize(("element", "result"), [("i32", "i8"), ("i64", "i16")])
def test_rounding_in_float64_has_an_integer_form(scale, element, result):
    dtype, reach = np.dtype(f"int{element[1:]}"), 2 ** (int(result[1:]) - 1)
    limits = np.iinfo(dtype)
    edges = ((np.arange(-reach - 1, reach + 1) + 0.5) / max(scale, 1e-9)).clip(-(2.0**31) + 9, 2.0**31 - 9)
    x = np.append(np.add.outer(edges.astype(dtype), (-1, 0, 1)), [limits.min, limits.max]).astype(dtype)
    text = scaled(element, result, scale).replace("?", str(len(x)))
    run_everywhere(text, [x], cpus=("cortex-m4", "cortex-m0plus"))
    # A 64-bit input may be beyond a float64's whole numbers, which matters if it does not saturate.
    stays = element == "i64" and scale < 1e-9
    assert ("arith.mulf" in op_names(*lowered_kernels(text, "cortex-m4"))) == stays


@pytest.mark.parametrize("operator", ["LOGISTIC", "TANH"])
def test_the_table_of_a_16_bit_curve_is_stored_small_and_whole(operator):
    graph, shorts = Graph(), np.arange(-(2**15), 2**15, dtype=np.int16)
    x = graph.input(Tensor(shorts.shape, np.int16, 0.0003, 0))
    model = graph.serialize([graph.add(operator, [x], Tensor(shorts.shape, np.int16, 2**-15, 0))])
    assert len(np.unique(run_everywhere(model, [shorts], cpus=CPUS[:2])[0])) > 5000
    assert len(generate(load(model), jit_machine(CPUS[0]), SPEED)[0].constants) < shorts.nbytes / 3


def test_a_requantization_is_one_high_product():
    layers = Layers()
    case = layers.case([layers.conv(layers.input((1, 4, 4, 16)), 24, activation="RELU")])
    names = op_names(*lowered_kernels(case.model, "cortex-m4"))
    assert "kernel.high_product" in names and "tosa.apply_scale" not in names


@pytest.mark.parametrize("cpu", CPUS)
def test_an_integer_model_has_no_floats(cpu):
    text = generate(load(awkward_network().model), jit_machine(cpu), SPEED)[0].text
    assert not re.search(r"\b(half|float|double)\b", text)
