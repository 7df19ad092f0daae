"""The same programs run on LiteRT's `Interpreter` and on qfuse's."""

import numpy as np
import pytest
from ai_edge_litert import interpreter as theirs

from qfuse import litert as ours
from tests.support import tflite_programs as programs
from tests.support.shared import SHARED
from tests.support.tflite_builder import Graph, constant, serialize


def zoo(name):
    return dict(model_path=str(SHARED / "models" / "tflite" / f"{name}.tflite"))


def noise(details, seed=0):
    return np.random.default_rng(seed).integers(-128, 128, details["shape"]).astype(details["dtype"])


def infer(interpreter, seed=0):
    for details in interpreter.get_input_details():
        interpreter.set_tensor(details["index"], noise(details, seed))
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def plain(interpreter):
    before = interpreter.get_input_details()
    interpreter.allocate_tensors()
    return before, interpreter.get_output_details(), interpreter.get_signature_list(), infer(interpreter)


def views(interpreter):
    interpreter.allocate_tensors()
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.tensor(source["index"])()[0] = noise(source)[0]
    interpreter.invoke()
    return interpreter.tensor(result["index"])().copy()


def resized(interpreter):
    (source,), seen = interpreter.get_input_details(), []
    for batch in (3, 1, 2):
        interpreter.resize_tensor_input(source["index"], [batch, *source["shape"][1:]], strict=True)
        interpreter.allocate_tensors()
        seen += [interpreter.get_output_details(), infer(interpreter)]
    return seen


def streaming(interpreter):
    interpreter.allocate_tensors()
    seen = [infer(interpreter, seed) for seed in range(3)]
    interpreter.reset_all_variables()
    return seen, infer(interpreter)


def all_tensors(interpreter):
    interpreter.allocate_tensors()
    infer(interpreter)
    # LiteRT also lists its kernels' scratch tensors, which have no names.
    named = [details for details in interpreter.get_tensor_details() if details["name"]]
    return named, [interpreter.get_tensor(details["index"]) for details in named]


def signatures(interpreter):
    difference, negation = map(interpreter.get_signature_runner, ("difference", "negation"))
    values = np.arange(6, dtype=np.float32)
    results = difference(a=values.reshape(3, 2), b=np.ones((3, 2), np.float32)), negation(x=values[:3])
    return interpreter.get_signature_list(), results, difference.get_input_details(), negation.get_output_details()


def inner_shapes(interpreter):
    (source,), seen = interpreter.get_input_details(), []
    for batch in (3, 1, 2):
        interpreter.resize_tensor_input(source["index"], [batch, *source["shape"][1:]])
        interpreter.allocate_tensors()
        seen.append([details["shape"] for details in interpreter.get_tensor_details() if details["name"]])
    return seen


def kind_of_error(call, *arguments, **keywords):
    """It keeps no traceback, since LiteRT refuses to run while anything refers to its interpreter."""
    try:
        call(*arguments, **keywords)
    except (ValueError, RuntimeError, TypeError) as error:
        return [kind for kind in (ValueError, RuntimeError, TypeError) if isinstance(error, kind)]
    pytest.fail("there was no error")


def mistakes(interpreter):
    (source,) = interpreter.get_input_details()
    index, x, resize = source["index"], noise(source), interpreter.resize_tensor_input
    kinds = [kind_of_error(interpreter.invoke), kind_of_error(interpreter.set_tensor, index, x)]
    interpreter.allocate_tensors()
    kinds += [
        kind_of_error(*mistake)
        for mistake in [
            *((interpreter.set_tensor, index, wrong) for wrong in (x.astype(np.float32), x[0], None)),
            *((interpreter.set_tensor, wrong, x) for wrong in (10**6, -1, "a")),
            *((resize, index, wrong) for wrong in (5, [[1, 640]], ["a"], [-1, 640])),
            (resize, index, [1, 7], True),
            (resize, 10**6, [1, 640]),
            (interpreter.get_tensor, 10**6),
            (interpreter.get_tensor, index, 5),
            (interpreter.get_tensor_details, 5),
            (interpreter.get_signature_runner, "missing"),
        ]
    ]
    resize(index, x.shape)
    interpreter.allocate_tensors()
    return kinds, infer(interpreter)


def mistakes_with_signatures(interpreter):
    difference, rows = interpreter.get_signature_runner("difference"), np.ones((3, 2), np.float32)
    mistakes = [dict(a=rows), dict(a=rows, b=rows[:2]), dict(a=rows, b=rows.astype(np.int8))]
    return [kind_of_error(difference, **inputs) for inputs in mistakes], difference(a=rows, b=rows)


def index_out_of_range(interpreter):
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.int32([3]))
    return kind_of_error(interpreter.invoke)


def lookup():
    graph = Graph([programs.ints(1)])
    graph.outputs = [graph.add("GATHER", [constant([1, 2, 3], np.float32), *graph.inputs], programs.floats(1))]
    return serialize([graph])


@pytest.mark.parametrize(
    ("program", "arguments"),
    [
        (plain, zoo("tiny_kws_int8")),
        (plain, zoo("keras_encoder_int8") | dict(num_threads=2)),
        (plain, dict(model_content=programs.two_signatures())),
        (views, zoo("tiny_ad01_int8")),
        (resized, zoo("tiny_kws_int8")),
        (streaming, zoo("tflm_dtln")),
        (streaming, dict(model_content=serialize(programs.accumulator_graphs()))),
        (all_tensors, zoo("tiny_kws_int8") | dict(experimental_preserve_all_tensors=True)),
        (signatures, dict(model_content=programs.two_signatures())),
        (inner_shapes, zoo("tiny_kws_int8")),
        (mistakes, zoo("tiny_ad01_int8")),
        (mistakes_with_signatures, dict(model_content=programs.two_signatures())),
        (index_out_of_range, dict(model_content=lookup())),
    ],
)
def test_a_program_sees_no_difference(program, arguments):
    actual, expected = (
        program(module.Interpreter(**arguments, experimental_op_resolver_type=module.OpResolverType.BUILTIN_REF))
        for module in (ours, theirs)
    )
    np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize("module", [ours, theirs])
@pytest.mark.parametrize(
    "arguments", [{}, dict(model_path="missing.tflite"), dict(model_content=b"not a model at all")]
)
def test_a_bad_model_is_a_value_error(module, arguments):
    with pytest.raises(ValueError):
        module.Interpreter(**arguments)
