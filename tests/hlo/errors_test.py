"""A program that is wrong, or that uses what is unsupported, gets one located error."""

import random
import re

import numpy as np
import pytest

import qfuse
from qfuse import ir
from tests.support import hlo_programs

RUNNERS = [qfuse.interpret, qfuse.compile]


def error_of(load, *lines, argument="tensor<4xf32>"):
    text = "\n".join([f"func.func @main(%x: {argument}) -> {argument} {{", *lines, f"return %x : {argument} }}"])
    with pytest.raises(qfuse.Error) as caught:
        model = load(text.encode())
        model(np.zeros(model.inputs[0].shape, model.inputs[0].dtype))
    return caught.value


@pytest.mark.parametrize("load", RUNNERS)
@pytest.mark.parametrize(
    "fft",
    [
        "%f = stablehlo.fft %x, type = RFFT, length = [4] : (tensor<4xf32>) -> tensor<3xcomplex<f32>>",
        '%f = "stablehlo.fft"(%x) : (tensor<4xf32>) -> tensor<3xcomplex<f32>>',
    ],
    ids=["custom", "generic"],
)
def test_all_that_is_unsupported_is_named_at_once(load, fft):
    error = error_of(
        load,
        "%a = stablehlo.abs %x : tensor<4xf32> // not stablehlo.sort %x",
        fft,
        '%g = "stablehlo.all_gather"(%x) {all_gather_dim = 0} : (tensor<4xf32>) -> tensor<8xf32>',
    )
    assert error.message == "unsupported: 'stablehlo.fft', complex numbers, 'stablehlo.all_gather'"
    assert error.location.line == 3


@pytest.mark.parametrize("load", RUNNERS)
def test_unsupported_types_and_call_targets(load):
    error = error_of(
        load,
        "%h = stablehlo.convert %x : (tensor<4xf32>) -> tensor<4xf8E5M2>",
        "%s = stablehlo.custom_call @lapack_sgetrf(%h) : (tensor<4xf8E5M2>) -> tensor<4xf32>",
    )
    assert error.message == "unsupported: the type f8E5M2, 'stablehlo.custom_call @lapack_sgetrf'"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("stablehlo.reshape %x : (tensor<4xf32>) -> tensor<5xf32>", "as many elements"),
        ("stablehlo.add %x, %x : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi32>", "one element type"),
        ("stablehlo.slice %x [1:5] : (tensor<4xf32>) -> tensor<4xf32>", "the limits to fit"),
        ("stablehlo.slice %x [0:4:2] : (tensor<4xf32>) -> tensor<4xf32>", r"but got \[2\] and \[4\]"),
        ("stablehlo.transpose %x, dims = [1] : (tensor<4xf32>) -> tensor<4xf32>", "distinct dimensions"),
        ("stablehlo.broadcast_in_dim %x, dims = [0] : (tensor<4xf32>) -> tensor<3x4xf32>", "sizes other than 1"),
        (
            "stablehlo.dot_general %x, %x, contracting_dims = [0] x [] : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>",
            "contracting sizes",
        ),
        (
            "stablehlo.reduce(%x init: %x) applies stablehlo.add across dimensions = [0]"
            " : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>",
            "arguments of a region",
        ),
        ("stablehlo.uniform_quantize %x : (tensor<4xf32>) -> tensor<4xi8>", "floats and quantized"),
    ],
)
def test_invalid_op(line, message):
    error = error_of(qfuse.interpret, f"%y = {line}")
    assert re.search(message, error.message) and error.location.line == 2


@pytest.mark.parametrize(
    ("type", "message"),
    [
        ("i8:f32:0, {0.1, 0.2}", "no scale for each index"),
        ("i8:f32:1, {0.1}", "no scale for each index"),
        ("i8:f32, 1.0e-60", "a scale that f32 cannot hold"),
        ("i8:f32, 1.0:300", "a zero point that its storage cannot hold"),
    ],
)
def test_invalid_quantization(type, message):
    error = error_of(
        qfuse.interpret, f"%y = stablehlo.uniform_quantize %x : (tensor<4xf32>) -> tensor<4x!quant.uniform<{type}>>"
    )
    assert message in error.message and error.location.line == 2


@pytest.mark.parametrize("kind", [*hlo_programs.PLAIN, "quantized_convolution", "quantized_dot"])
def test_a_changed_number_gives_an_error_or_an_answer(kind):
    refused, chooser = 0, random.Random(0)
    for seed in range(20):
        text, _, _ = hlo_programs.draw(kind, seed)
        found = chooser.choice(list(re.finditer(r"(?<=[ \[<x])-?\d+(?=[x,>\]}])", text)))
        changed = text[: found.start()] + str(chooser.choice([-1, 0, 1, 2, 7])) + text[found.end() :]
        try:
            model = qfuse.interpret(changed.encode())
            output = model(*(np.zeros(spec.shape, spec.dtype) for spec in model.inputs))
            assert output.shape == model.outputs[0].shape
        except ir.Error:
            refused += 1
    assert refused
