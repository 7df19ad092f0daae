"""Each format that qfuse compiles is quantized, and its layers then run in integers."""

import ml_dtypes
import numpy as np
import pytest

import qfuse
from qfuse import ir
from qfuse.dialects.registry import DIALECTS
from qfuse.dialects.tosa import ops_gen as tosa
from tests.support import tflite_programs, tosa_cases
from tests.support.float_models import distance, drawn, encoder, operators, outputs_of, residual
from tests.support.tflite_builder import Graph, Tensor, constant, serialize

RNG = np.random.default_rng(0)


def weights(*shape):
    return (RNG.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


def literal(array, element="f32"):
    return f"dense<{array.tolist()}> : tensor<{'x'.join(map(str, array.shape))}x{element}>"


def quantized(model, *shapes, dtype=np.float32):
    """The samples have the first shape. It is judged on all."""
    name = qfuse.interpret(model).inputs[0].name
    content = qfuse.quantize(model, drawn(lambda rng: {name: rng.normal(size=shapes[0]).astype(dtype)}, 64))
    new, old = qfuse.compile(content), qfuse.interpret(model)
    assert (new.inputs, new.outputs) == (old.inputs, old.outputs)
    unseen = [{name: RNG.normal(size=shape).astype(dtype)} for shape in shapes * 4]
    assert 0 < distance(outputs_of(new), outputs_of(old), unseen) < 0.04
    module = ir.parse(content.decode(), DIALECTS)
    assert {op.name.partition(".")[0] for op in module.walk()} == {"builtin", "func", "stablehlo"}
    return list(module.walk())


def in_integers(ops, name):
    found = [op for op in ops if op.name == f"stablehlo.{name}"]
    return [all(isinstance(value.shaped.element, ir.QuantizedType) for value in op.operands) for op in found]


def test_a_tflite_file_keeps_its_shortcuts_in_integers_and_its_batch_free():
    g, floats = Graph(), tflite_programs.floats

    def conv(x, size, side, stride=1, activation="NONE"):
        operands = [x, constant(weights(8, size, size, x.shape[3])), constant(weights(8))]
        options = dict(stride_h=stride, stride_w=stride, padding="SAME", fused_activation_function=activation)
        return g.add("CONV_2D", operands, floats(1, side, side, 8), **options)

    x = conv(g.input(floats(1, 8, 8, 3, signature=(-1, 8, 8, 3), name="image")), 3, 8, activation="RELU")
    x = g.add("ADD", [conv(x, 3, 4, 2), conv(x, 1, 4, 2)], floats(1, 4, 4, 8), fused_activation_function="RELU")
    ops = quantized(g.serialize([conv(x, 3, 4)]), (1, 8, 8, 3), (3, 8, 8, 3))
    assert in_integers(ops, "convolution") == [True] * 4
    assert [op.name for op in ops].count("stablehlo.uniform_dequantize") == 1


def test_tosa():
    p = tosa_cases.Program()
    zero, window = p.zero_point(ir.F32), dict(pad=(1, 1, 1, 1), stride=(1, 1), dilation=(1, 1), acc_type=ir.F32)
    x = p.input((1, 4, 4, 3), ir.F32)
    x = p.step(
        tosa.Conv2dOp,
        x,
        *(p.constant(each, ir.F32) for each in (weights(8, 3, 3, 3), weights(8))),
        zero,
        zero,
        **window,
    )
    x = p.step(tosa.ReshapeOp, p.step(tosa.TanhOp, x), [1, 16, 8])
    p.add(tosa.MatmulOp, x, p.constant(weights(1, 8, 8), ir.F32), zero, zero)
    ops = quantized(p.text().encode(), (1, 4, 4, 3))
    assert in_integers(ops, "convolution") + in_integers(ops, "dot_general") == [True, True]


def test_linalg():
    text = f"""func.func @main(%x: tensor<?x16xf32>) -> tensor<?x8xf32> {{
      %c0 = arith.constant 0 : index
      %zero = arith.constant 0.0 : f32
      %w = arith.constant {literal(weights(16, 8))}
      %n = tensor.dim %x, %c0 : tensor<?x16xf32>
      %empty = tensor.empty(%n) : tensor<?x8xf32>
      %o = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x8xf32>) -> tensor<?x8xf32>
      %y = linalg.matmul ins(%x, %w : tensor<?x16xf32>, tensor<16x8xf32>) outs(%o : tensor<?x8xf32>) -> tensor<?x8xf32>
      return %y : tensor<?x8xf32>
    }}"""
    assert in_integers(quantized(text.encode(), (2, 16), (5, 16)), "dot_general") == [True]


@pytest.mark.parametrize(("element", "dtype"), [("bf16", ml_dtypes.bfloat16), ("f16", np.float16)])
def test_stablehlo_of_16_bits(element, dtype):
    x = f"tensor<2x16x{element}>"
    text = f"""func.func @main(%x: {x}) -> {x} {{
      %w = stablehlo.constant {literal(weights(16, 16), element)}
      %0 = stablehlo.dot %x, %w : ({x}, tensor<16x16x{element}>) -> {x}
      %1 = stablehlo.tanh %0 : {x}
      return %1 : {x}
    }}"""
    assert in_integers(quantized(text.encode(), (2, 16), dtype=dtype), "dot") == [True]


@pytest.mark.parametrize("make", [residual, encoder])
def test_onnx_of_bfloat16(make):
    model, draw = make(dtype=ml_dtypes.bfloat16)
    model.opset_import[0].version = 22
    content = qfuse.quantize(original := model.SerializeToString(), drawn(draw))
    assert operators(content).count("QuantizeLinear") >= 3
    assert (
        distance(outputs_of(qfuse.interpret(content)), outputs_of(qfuse.interpret(original)), drawn(draw, 4, 1)) < 0.04
    )


def test_a_size_that_a_window_depends_on_is_that_of_the_samples():
    g = Graph()
    x = g.input(Tensor((1, 8, 8, 3), np.float32, signature=(-1, -1, 8, 3), name="image"))
    operands, options = [x, constant(weights(8, 3, 3, 3))], dict(stride_h=2, stride_w=2, padding="SAME")
    model = g.serialize([g.add("CONV_2D", operands, tflite_programs.floats(1, 4, 4, 8), **options)])
    samples = list(RNG.normal(size=(9, 1, 6, 8, 3)).astype(np.float32))
    assert qfuse.interpret(qfuse.quantize(model, samples)).inputs[0].shape == (-1, 6, 8, 3)
    with pytest.raises(qfuse.Error, match=r"sample 10: 'image' has .*, but .* can only take \[-1, 6, 8, 3\]"):
        qfuse.quantize(model, [*samples, samples[0][:, 1:]])


def test_state_is_refused():
    with pytest.raises(qfuse.Error, match="cannot be written as StableHLO, as it has state"):
        qfuse.quantize(
            model := serialize(tflite_programs.accumulator_graphs()),
            [np.zeros(qfuse.interpret(model).inputs[0].shape, np.float32)],
        )
