"""Compiles a model, runs it, and prints or saves its outputs.

usage: qfuse run MODEL [--input=x.npy ...] [--output=y.npz] [flags]

Quantized tensors travel as their storage integers. Without --input, the model runs on seeded random data.

example: qfuse run kws.tflite --input=features.npy --output=scores.npz
"""

import numpy as np
from absl import flags

from qfuse import ir
from qfuse.api.model import Model
from qfuse.tools.cli import arrays, compile_flags, inputs

_MOST_VALUES_SHOWN = 128


def define_flags(values: flags.FlagValues) -> None:
    inputs.define(values)
    help = "Save the outputs by name in this .npz file, or a single one in this .npy file, instead of printing them."
    flags.DEFINE_string("output", None, help, flag_values=values)
    compile_flags.define(values)


def execute(path: str, values: flags.FlagValues) -> None:
    model = compile_flags.compile_model(path, values)
    outputs = call(model, inputs.arguments(model.inputs, values))
    if values.output is not None:
        arrays.write(values.output, outputs)
        return
    for name, array in outputs.items():
        print(f"{name}: {array.dtype}{list(array.shape)}")
        print(np.array2string(array, max_line_width=120, threshold=_MOST_VALUES_SHOWN))


def call(model: Model, arguments: inputs.Arguments) -> dict[str, ir.Array]:
    """The outputs by name, then any inputs that were changed in place. A repeated name gets its position added."""
    names = (spec.name for spec in model.inputs)
    given = [*zip(names, arguments.positional, strict=False), *arguments.named.items()]
    before = [array.tobytes() for _, array in given]
    results = model(*arguments.positional, **arguments.named)
    named = [
        *zip((spec.name for spec in model.outputs), [results] if len(model.outputs) == 1 else results, strict=True)
    ]
    named += [(name, array) for (name, array), old in zip(given, before, strict=True) if array.tobytes() != old]

    outputs: dict[str, ir.Array] = {}
    for position, (name, array) in enumerate(named):
        while name in outputs:
            name += f"_{position}"
        outputs[name] = array
    return outputs
