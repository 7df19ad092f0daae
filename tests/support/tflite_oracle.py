"""Runs .tflite files on LiteRT's reference kernels and on TensorFlow Lite Micro.

Each run has a process of its own, because both abort on some valid models.
"""

import faulthandler
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

import flatbuffers
import numpy as np
import tflite
from ai_edge_litert.interpreter import Interpreter, OpResolverType


class OracleRefusedError(Exception):
    """The oracle rejected the model, or aborted on it."""


class Answer(NamedTuple):
    """`inner` holds what each operator wrote, by tensor name."""

    outputs: list[np.ndarray]
    inner: dict[str, np.ndarray]


def packed(model):
    """The bytes of a model that is made of the objects of LiteRT's schema."""
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def reference_interpreter(model, resolver=OpResolverType.BUILTIN_REF, **options):
    return Interpreter(model_content=model, experimental_op_resolver_type=resolver, **options)


def litert(model, calls, inner=False):
    """An `Answer` for each list of inputs in turn, with state kept. Ports are in the signature's order, if any."""
    return _isolated(_run_litert, model, calls, inner)


def optimized(model, x):
    """The one output, from the kernels of LiteRT that are neither the reference nor XNNPACK."""
    return _isolated(_run_litert, model, [[x]], False, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)[0].outputs[0]


def micro(model, calls):
    """The outputs for each list of inputs in turn, with state kept. Ports are in the file's order."""
    return _isolated(_run_micro, model, calls)


def _isolated(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), faulthandler.disable) as pool:
        try:
            return pool.submit(function, *arguments).result()
        except (BrokenProcessPool, RuntimeError, ValueError) as error:
            raise OracleRefusedError(str(error)) from None


def _ports(interpreter):
    if keys := list(interpreter.get_signature_list()):
        signature = interpreter._get_full_signature_list()[keys[0]]
        return list(signature["inputs"].values()), list(signature["outputs"].values())
    sides = interpreter.get_input_details(), interpreter.get_output_details()
    return [[port["index"] for port in side] for side in sides]


def _written(interpreter):
    """The tensors that operators write, by name. A name that several share is left out."""
    details = {tensor["index"]: tensor for tensor in interpreter.get_tensor_details()}
    names = [tensor["name"] for tensor in details.values()]
    written = [details[index] for op in interpreter._get_ops_details() for index in op["outputs"] if index in details]
    return {
        tensor["name"]: tensor["index"]
        for tensor in written
        if names.count(tensor["name"]) == 1 and tensor["dtype"] is not np.object_
    }


def _run_litert(model, calls, inner, resolver=OpResolverType.BUILTIN_REF):
    interpreter = reference_interpreter(model, resolver, experimental_preserve_all_tensors=inner)
    inputs, outputs = _ports(interpreter)
    for index, array in zip(inputs, calls[0], strict=True):
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    written = _written(interpreter) if inner else {}
    answers = []
    for arrays in calls:
        for index, array in zip(inputs, arrays, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        tensors = {name: interpreter.get_tensor(index) for name, index in written.items()}
        answers.append(Answer([interpreter.get_tensor(index) for index in outputs], tensors))
    return answers


def _run_micro(model, calls):
    from tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(model, arena_size=1 << 22)
    answers = []
    for arrays in calls:
        for index, array in enumerate(arrays):
            interpreter.set_input(array, index)
        interpreter.invoke()
        answers.append([np.array(interpreter.get_output(index)) for index in range(_output_count(model))])
    return answers


def _output_count(model):
    return tflite.Model.GetRootAs(model).Subgraphs(0).OutputsLength()
