"""Every operator gives the same on the interpreter, lowered and compiled."""

import numpy as np
import pytest

import qfuse
from qfuse import ir
from qfuse.dialects.tosa import ops_gen as tosa
from qfuse.dialects.tosa.profiles import SUPPORT
from qfuse.transforms.legalize.tosa.passes_gen import TosaAttachTarget, TosaToLinalg, TosaValidate
from qfuse.transforms.legalize.tosa.stage import PASSES
from tests.support.running import CPUS, assert_same, run_everywhere, run_free
from tests.support.tosa_cases import CASES, F32, I1, I8, I32, Program, concat, program_of
from tests.support.tosa_programs import evaluate, parse


def test_the_cases_use_every_operator():
    assert {type(op) for case in CASES for op in parse(program_of(case).text()).walk()} >= set(SUPPORT)


@pytest.mark.parametrize("case", CASES)
def test_compiled_operators_agree_with_the_interpreter(case):
    program = program_of(case)
    text, inputs = program.text(), program.inputs
    expected = evaluate(text, inputs)
    assert_same(evaluate(text, inputs, PASSES), expected, "lowered")
    assert_same(list(qfuse.compile(text.encode())(*inputs)), expected, "compiled")


@pytest.mark.parametrize("case", CASES)
def test_the_cases_keep_to_the_profiles(case):
    target = TosaAttachTarget(profiles=("pro_int", "pro_fp"), extensions=("int16", "doubleround"))
    ir.PassManager([target, TosaValidate(strict_op_spec_alignment=True)]).run(parse(program_of(case).text()))


def test_what_the_specification_leaves_open_is_the_same_everywhere():
    p = Program()
    values, amounts = p.given([[-(2**31), -5, 5, 2**31 - 1]], I32), p.given([[-1], [32], [33], [255]], I32)
    p.add(tosa.LogicalLeftShiftOp, values, amounts)
    p.add(tosa.LogicalRightShiftOp, values, amounts)
    p.add(tosa.ArithmeticRightShiftOp, values, amounts, round=True)
    p.add(tosa.CastOp, p.given([np.nan] * 9, F32), element=I32)
    p.add(tosa.IntdivOp, values, p.given([[0]], I32))
    p.add(tosa.IntdivOp, values, p.given([[-1]], I32))
    *zeros, negated = run_everywhere(p.text(), p.inputs, CPUS[-2:])
    assert not any(array.any() for array in zeros)
    assert negated.tolist() == [[-(2**31), 5, -5, 1 - 2**31]]


@pytest.mark.parametrize("index", [-1, 3])
@pytest.mark.parametrize("operator", [tosa.GatherOp, tosa.ScatterOp])
@pytest.mark.parametrize("load", [qfuse.compile, qfuse.interpret])
def test_an_index_out_of_range_is_an_error(load, operator, index):
    p = Program()
    operands = p.input((1, 3, 2), I8), p.given([[0, index]], I32)
    p.add(operator, *operands, *[p.input((1, 2, 2), I8)] if operator is tosa.ScatterOp else [])
    model = load(p.text().encode())
    with pytest.raises(qfuse.Error, match="index"):
        model(*p.inputs)


def test_unsigned_tensors_compare_as_unsigned():
    p = Program()
    x = p.given([[[[3], [200]], [[130], [7]]]], ir.UI8)
    p.add(tosa.ClampOp, x, min_val=ir.IntegerAttr(5, ir.UI8), max_val=ir.IntegerAttr(150, ir.UI8))
    p.add(tosa.MaxPool2dOp, x, kernel=(2, 2), stride=(1, 1), pad=(0, 0, 0, 0))
    p.add(tosa.ArgmaxOp, x, axis=1, element=I32)
    p.add(tosa.CastOp, x, element=F32)
    outputs = run_everywhere(p.text(), p.inputs, CPUS[-2:])
    assert [array.ravel().tolist() for array in outputs] == [[5, 150, 130, 7], [200], [1, 0], [3, 200, 130, 7]]


def test_parameters_may_arrive_at_run_time():
    p = Program()
    x = p.given([[100, -128, 7]], I8)
    p.add(tosa.PadOp, x, [0, 0, 1, 0], p.given([9], I8))
    p.add(tosa.NegateOp, x, p.given([1], I8), p.given([2], I8))
    p.add(tosa.MulOp, p.given([7, -7], I32), p.given([3], I32), p.given([1], I8))
    p.add(tosa.TableOp, x, p.given(np.arange(127, -129, -1), I8))
    outputs = run_everywhere(p.text(), p.inputs, CPUS[-2:])
    assert [array.ravel().tolist() for array in outputs] == [
        [9, 100, -128, 7],
        [-97, 127, -4],
        [11, -10],
        [-101, 127, -8],
    ]


def test_a_dynamic_batch_survives_lowering():
    p = Program()
    x = p.input((3, 4, 4, 2), F32)
    x.type, zero = ir.TensorType((ir.DYNAMIC, 4, 4, 2), F32), p.zero_point(F32)
    factors = x, p.weights((5, 2, 2, 2), F32), p.weights((5,), F32), zero, zero
    p.add(tosa.Conv2dOp, *factors, pad=(1, 0, 1, 0), stride=(1, 1), dilation=(1, 1), acc_type=F32)
    p.add(tosa.TransposeConv2dOp, *factors, out_pad=(-1, 0, 0, 0), stride=(2, 2), acc_type=F32)
    p.add(tosa.AvgPool2dOp, x, zero, zero, kernel=(2, 2), stride=(2, 2), pad=(0, 0, 0, 0), acc_type=F32)
    p.add(tosa.ResizeOp, x, [2, 1, 2, 1], [0, 0], [0, 0], mode="BILINEAR")
    p.add(tosa.ReshapeOp, x, [8, -1])
    p.add(tosa.ReshapeOp, x, [6, 16])
    p.add(tosa.SliceOp, x, [1, 0, 1, 0], [-1, 4, 2, -1])
    p.add(concat, x, x, axis=0)
    p.add(tosa.PadOp, x, [1, 2, 0, 0, 0, 0, 1, 0], zero)
    p.add(tosa.TileOp, x, [2, 1, 1, 2])
    p.add(tosa.TransposeOp, x, perms=(1, 0, 3, 2))
    p.add(tosa.ArgmaxOp, x, axis=0, element=I32)
    p.add(tosa.GreaterOp, x, p.step(tosa.ReduceSumOp, x, axis=1), element=I1)
    module, expected = parse(p.text()), evaluate(p.text(), p.inputs)
    ir.PassManager([TosaToLinalg()]).run(module)
    assert_same(evaluate(str(module), p.inputs), expected, "lowered")
    assert_same(qfuse.compile(str(module).encode(), input_shapes=[(3, 4, 4, 2)])(*p.inputs), expected, "specialized")


@pytest.mark.parametrize(("element", "wide"), [(I8, I32), (F32, F32)])
def test_one_program_pools_and_resizes_images_of_any_size(element, wide):
    p = Program()
    x, zero = p.input((1, 4, 4, 3), element), p.constant([5 * (element == I8)], element)
    x.type = ir.TensorType((*[ir.DYNAMIC] * 3, 3), element)
    p.add(tosa.AvgPool2dOp, x, zero, zero, kernel=(3, 4), stride=(1, 1), pad=(1, 1, 3, 1), acc_type=wide)
    p.add(tosa.ResizeOp, x, [4, 2, 6, 2], [-1, -2], [1, 2], mode="NEAREST_NEIGHBOR")
    p.add(tosa.ResizeOp, x, [4, 2, 6, 2], [-1, -2], [1, 2], mode="BILINEAR", element=wide)
    rng, shapes = np.random.default_rng(0), [(2, 4, 5, 3), (1, 1, 1, 3), (1, 9, 37, 3)]
    run_free(p.text(), [[rng.integers(-128, 128, shape).astype(element.dtype)] for shape in shapes])
