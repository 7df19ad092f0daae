"""Compiles a model, runs it, and prints or saves its outputs.

usage: qfuse run MODEL [--input=x.npy ...] [--output=y.npz] [flags]

Quantized tensors travel as their storage integers. Without --input, the model runs on seeded random data.
A stack of samples runs one after another, and gives stacks of outputs.

example: qfuse run kws.tflite --input=features.npy --output=scores.npz
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from absl import flags

from qfuse import ir
from qfuse.api.model import Model, example_shapes
from qfuse.api.samples import unstack
from qfuse.tools.cli import arrays, compile_flags, inputs
from qfuse.tools.cli.terminal import printable, progress

_MOST_VALUES_SHOWN = 128


def define_flags(values: flags.FlagValues) -> None:
    inputs.define(values)
    help = "Save the outputs by name in this .npz file, or a single one in this .npy file, instead of printing them."
    flags.DEFINE_string("output", None, help, flag_values=values)
    compile_flags.define(values)
    compile_flags.define_state(values)


def execute(path: str, values: flags.FlagValues) -> None:
    model = compile_flags.compile_model(path, values, values.state)
    outputs = _call_on_each(model, inputs.arguments(model.inputs, values, example_shapes(model)))
    if values.output is not None:
        arrays.write(values.output, outputs)
        return
    for name, array in outputs.items():
        print(f"{printable(name)}: {array.dtype}{list(array.shape)}")
        print(np.array2string(array, max_line_width=120, threshold=_MOST_VALUES_SHOWN))


def _call_on_each(model: Model, arguments: inputs.Arguments) -> dict[str, ir.Array]:
    """Outputs are stacked as the first input is: along a new axis, or along their own first one of size 1."""
    count, names = len(arguments.positional), [spec.name for spec in model.inputs]
    rest = names[count:]
    given = [*arguments.positional, *(arguments.named[name] for name in rest if name in arguments.named)]
    samples = unstack(model.inputs, given) if len(arguments.named) == len(rest) else None
    if samples is None:
        return call(model, arguments)
    before = [array.tobytes() for array in given]
    calls = (model(*each[:count], **dict(zip(rest, each[count:], strict=True))) for each in progress(samples))
    stacks = [np.stack(column) for column in zip(*(_as_tuple(model, results) for results in calls), strict=True)]
    if given[0].ndim == len(model.inputs[0].shape):
        stacks = [stack[:, 0] if stack.shape[1:2] == (1,) else stack for stack in stacks]
    return _by_name(model, stacks, list(zip(names, given, strict=True)), before)


def call(model: Model, arguments: inputs.Arguments) -> dict[str, ir.Array]:
    """The outputs by name, then any inputs that were changed in place. A repeated name gets its position added."""
    names = (spec.name for spec in model.inputs)
    given = [*zip(names, arguments.positional, strict=False), *arguments.named.items()]
    before = [array.tobytes() for _, array in given]
    results = model(*arguments.positional, **arguments.named)
    return _by_name(model, _as_tuple(model, results), given, before)


def _as_tuple(model: Model, results: Any) -> tuple[ir.Array, ...]:
    return (results,) if len(model.outputs) == 1 else tuple(results)


def _by_name(
    model: Model, results: Sequence[ir.Array], given: Sequence[tuple[str, ir.Array]], before: Sequence[bytes]
) -> dict[str, ir.Array]:
    named = [*zip((spec.name for spec in model.outputs), results, strict=True)]
    named += [(name, array) for (name, array), old in zip(given, before, strict=True) if array.tobytes() != old]

    outputs: dict[str, ir.Array] = {}
    for position, (name, array) in enumerate(named):
        while name in outputs:
            name += f"_{position}"
        outputs[name] = array
    return outputs
