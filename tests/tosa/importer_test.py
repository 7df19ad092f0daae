"""MLIR text as a model: names, free sizes, and the proof that a batch can be run sample by sample."""

import numpy as np
import pytest

import qfuse
from qfuse import ir
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.transforms.common.signatures import update_signature
from tests.support.running import assert_same, load, run_everywhere
from tests.support.samples import runs_by_sample
from tests.support.tosa_cases import CASES, I32, Program, concat, program_of
from tests.support.tosa_programs import evaluate, parse

NEGATE = """
func.func @main(%x: tensor<?x2xi32> {argument}) -> (tensor<?x2xi32> {result}) attributes {function} {{
  %0 = tosa.bitwise_not %x : (tensor<?x2xi32>) -> tensor<?x2xi32>
  return %0 : tensor<?x2xi32>
}}"""
ENTRY = 'tf.entry_function = {inputs = "x:0", outputs = "Identity"}'


def negate(argument="", result="", function="{}"):
    return NEGATE.format(argument=argument, result=result, function=function).encode()


def test_names_come_from_the_signature_or_else_from_the_graph():
    paths = [f'{{tf_saved_model.index_path = ["{name}"]}}' for name in ("image", "scores")]
    exported = f'{{{ENTRY}, tf_saved_model.exported_names = ["serve"]}}'
    for model, names in (
        (qfuse.interpret(negate()), ("input0", "output0")),
        (qfuse.interpret(negate(function=exported)), ("x:0", "Identity")),
        (qfuse.interpret(negate(*paths, exported), entry="serve"), ("image", "scores")),
    ):
        assert (model.inputs[0].name, model.outputs[0].name) == names
        assert model.inputs[0].shape == model.outputs[0].shape == (-1, 2)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(4, 3)], "cannot take the shape"),
        ([(4,)], "cannot take the shape"),
        ([(4, 2)] * 2, "1 inputs, but 2 shapes"),
        ([(2**31, 2)], "limit"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(shapes, message):
    with pytest.raises(qfuse.Error, match=message):
        qfuse.compile(negate(), input_shapes=shapes)


def test_line_ends_and_a_byte_order_mark_change_nothing():
    text = b"\xef\xbb\xbf// caf\xc3\xa9" + negate().replace(b"\n", b"\r\n")
    assert qfuse.interpret(text)(np.array([[0, 5]], np.int32)).tolist() == [[-1, -6]]
    with pytest.raises(qfuse.Error, match="UTF-16"):
        qfuse.interpret(negate().decode().encode("utf-16"))


BATCHES = {
    "rows summed": (True, lambda p, x: p.step(tosa.ReduceSumOp, x, axis=1)),
    "flattened and back": (
        True,
        lambda p, x: p.step(
            tosa.ReshapeOp, p.step(tosa.ReverseOp, p.step(tosa.ReshapeOp, x, [-1, 2]), axis=1), [-1, 4]
        ),
    ),
    "shared operand": (True, lambda p, x: p.step(tosa.AddOp, x, p.weights((1, 4), I32, 0, 9))),
    "samples summed": (False, lambda p, x: p.step(tosa.SubOp, x, p.step(tosa.ReduceSumOp, x, axis=0))),
    "samples reversed": (False, lambda p, x: p.step(tosa.ReverseOp, x, axis=0)),
    "first sample": (False, lambda p, x: p.step(tosa.SliceOp, x, [0, 0], [1, 4])),
    "transposed": (False, lambda p, x: p.step(tosa.ReshapeOp, p.step(tosa.TransposeOp, x, perms=(1, 0)), [-1, 4])),
    "joined": (False, lambda p, x: p.step(tosa.ReshapeOp, p.step(concat, x, x, axis=0), [-1, 8])),
    "tiled": (False, lambda p, x: p.step(tosa.ReshapeOp, p.step(tosa.TileOp, x, [2, 1]), [-1, 8])),
    "shifted down": (
        False,
        lambda p, x: p.step(tosa.SliceOp, p.step(tosa.PadOp, x, [0, 1, 0, 0], p.zero_point(I32)), [1, 0], [-1, 4]),
    ),
    "constant result": (False, lambda p, x: p.weights((1, 4), I32)),
}


@pytest.mark.parametrize("name", BATCHES)
def test_only_programs_that_keep_samples_apart_are_batchwise(name):
    (batchwise, compute), p = BATCHES[name], Program()
    x = p.input((3, 4), I32, -99, 99)
    x.type = ir.TensorType((ir.DYNAMIC, 4), I32)
    p.results.append(compute(p, x))
    assert runs_by_sample(p.text().encode(), *p.inputs) == batchwise
    np.testing.assert_array_equal(qfuse.compile(p.text().encode())(*p.inputs), *evaluate(p.text(), p.inputs))


def test_sizes_reach_through_shape_arithmetic_calls_and_loops():
    text = """
    func.func private @halves(%x: tensor<?x?xi32>) -> tensor<*xi32> {
      %rows = tosa.dim %x {axis = 0 : i32} : (tensor<?x?xi32>) -> !tosa.shape<1>
      %two = tosa.const_shape {values = dense<2> : tensor<1xindex>} : () -> !tosa.shape<1>
      %rest = tosa.const_shape {values = dense<-1> : tensor<1xindex>} : () -> !tosa.shape<1>
      %more = tosa.mul_shape %rows, %two : (!tosa.shape<1>, !tosa.shape<1>) -> !tosa.shape<1>
      %shape = tosa.concat_shape %more, %rest : (!tosa.shape<1>, !tosa.shape<1>) -> !tosa.shape<2>
      %0 = tosa.reshape %x, %shape : (tensor<?x?xi32>, !tosa.shape<2>) -> tensor<*xi32>
      return %0 : tensor<*xi32>
    }
    func.func @run(%x: tensor<?x?xi32>) -> tensor<?x?xi32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %0 = call @halves(%x) : (tensor<?x?xi32>) -> tensor<*xi32>
      %1 = tensor.cast %0 : tensor<*xi32> to tensor<?x?xi32>
      %rows = tensor.dim %1, %c0 : tensor<?x?xi32>
      %columns = tensor.dim %1, %c1 : tensor<?x?xi32>
      %fewer = arith.subi %rows, %c1 : index
      %2 = tensor.extract_slice %1[1, 0] [%fewer, %columns] [1, 1] : tensor<?x?xi32> to tensor<?x?xi32>
      %3 = scf.for %i = %c0 to %columns step %c1 iter_args(%sum = %2) -> tensor<?x?xi32> {
        %4 = tosa.add %sum, %2 : (tensor<?x?xi32>, tensor<?x?xi32>) -> tensor<?x?xi32>
        scf.yield %4 : tensor<?x?xi32>
      }
      return %3 : tensor<?x?xi32>
    }"""
    x = np.arange(12, dtype=np.int32).reshape(2, 6)
    np.testing.assert_array_equal(qfuse.compile(text.encode(), input_shapes=[x.shape])(x), x.reshape(4, 3)[1:] * 4)


def test_quantized_types_travel_as_their_storage():
    text = """
    !a = tensor<4x!quant.uniform<i8:f32, 0.5:-1>>
    !b = tensor<4x!quant.uniform<u8:f32, 1.0:128>>
    func.func @main(%x: !a) -> !b {
      %m = "tosa.const"() {values = dense<1073741824> : tensor<1xi32>} : () -> tensor<1xi32>
      %s = "tosa.const"() {values = dense<31> : tensor<1xi8>} : () -> tensor<1xi8>
      %in = "tosa.const"() {values = dense<-1> : tensor<1xi8>} : () -> tensor<1xi8>
      %out = "tosa.const"() {values = dense<128> : tensor<1xi8>} : () -> tensor<1xi8>
      %floor = "tosa.const"() {values = dense<-101> : tensor<4xi8>} : () -> !a
      %0 = tosa.maximum %x, %floor : (!a, !a) -> !a
      %1 = tosa.rescale %0, %m, %s, %in, %out {scale32 = true, rounding_mode = INEXACT_ROUND, per_channel = false,
        input_unsigned = false, output_unsigned = true}
        : (!a, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>, tensor<1xi8>) -> !b
      return %1 : !b
    }"""
    (output,) = run_everywhere(text, [np.array([-128, -1, 0, 127], np.int8)])
    assert (output.dtype, output.tolist()) == (np.uint8, [78, 128, 129, 192])
    assert qfuse.compile(text.encode()).outputs[0].zero_point == 128


def test_other_dialects_learn_their_sizes_from_the_interpreter():
    text = """
    func.func @main(%x: tensor<?x2xf32>) -> tensor<2x?xf32> {
      %0 = stablehlo.concatenate %x, %x, dim = 0 : (tensor<?x2xf32>, tensor<?x2xf32>) -> tensor<?x2xf32>
      %1 = stablehlo.transpose %0, dims = [1, 0] : (tensor<?x2xf32>) -> tensor<2x?xf32>
      %2 = stablehlo.add %1, %1 : tensor<2x?xf32>
      return %2 : tensor<2x?xf32>
    }"""
    assert str(load(text, [np.zeros((3, 2))]).regions[0].block.first.function_type.results[0]) == "tensor<2x6xf32>"


def without_ranks(function):
    results = (result for op in function.body.block if not op.has(ir.Trait.CONSTANT) for result in op.results)
    for value in (*function.body.block.arguments, *results):
        value.type = ir.UnrankedType("tensor", value.type.element)
    update_signature(function)
    return str(function).encode()


@pytest.mark.parametrize("case", CASES)
def test_unranked_operators_run_on_the_shapes_that_are_given(case):
    program = program_of(case)
    text = without_ranks(parse(program.text()).regions[0].block.first)
    model = qfuse.interpret(text, input_shapes=[array.shape for array in program.inputs])
    assert_same(list(model(*program.inputs)), evaluate(program.text(), program.inputs), "unranked")


@pytest.mark.parametrize("case", CASES)
def test_unranked_operators_refuse_a_rank_that_they_cannot_take(case):
    program = program_of(case)
    for result in {result.owner.name: result for result in program.results}.values():
        function = parse(program.text([result])).regions[0].block.first
        ir.erase_dead_ops(function)
        text = without_ranks(function)
        for rank in (0, 1, 2, 6):
            try:
                qfuse.interpret(text, input_shapes=[(1,) * rank] * len(program.inputs))
            except qfuse.Error as error:
                assert error.message.startswith("'tosa.") and "malformed" not in error.message
