"""The `--input` flag: a model's arguments from files, or seeded random ones."""

import os
import sys
from collections.abc import Sequence
from typing import NamedTuple

from absl import flags

from qfuse import ir
from qfuse.api.samples import random_inputs
from qfuse.api.signature import Shapes, TensorSpec
from qfuse.tools.cli import arrays


class Arguments(NamedTuple):
    positional: list[ir.Array]
    named: dict[str, ir.Array]

    @staticmethod
    def of(specs: Sequence[TensorSpec], ordered: Sequence[ir.Array]) -> "Arguments":
        """By position, which is the faster call, unless some inputs look alike: a model may insist on their names."""
        kinds, names = {(spec.shape, spec.dtype) for spec in specs}, [spec.name for spec in specs]
        if len(kinds) < len(specs) == len(set(names)):
            return Arguments([], dict(zip(names, ordered, strict=False)))
        return Arguments(list(ordered), {})


def define(values: flags.FlagValues) -> None:
    help = "FILE.npy for the next input, NAME=FILE.npy for that input, or FILE.npz for several by name. Repeat it."
    flags.DEFINE_multi_string("input", [], help, flag_values=values)


def arguments(specs: Sequence[TensorSpec], values: flags.FlagValues, shapes: Shapes | None = None) -> Arguments:
    """`shapes` are those of random data."""
    if values.input or not specs:
        given = from_files(specs, values.input)
        if given.positional or sorted(given.named) != sorted(spec.name for spec in specs):
            return given
        return Arguments.of(specs, [given.named[spec.name] for spec in specs])
    print("No --input was given: using seeded random data.", file=sys.stderr)
    return Arguments.of(specs, random_inputs(specs, values.input_shapes or shapes))


def from_files(specs: Sequence[TensorSpec], sources: Sequence[str], mapped: bool = False) -> Arguments:
    result = Arguments([], {})
    for source in sources:
        name, path = split(specs, source)
        loaded = arrays.read(path, mapped)
        if not isinstance(loaded, dict):
            loaded = {name: loaded} if name else {"arr_0": loaded}
        elif name:
            raise ir.Error(f"the input {name!r} needs a .npy file; a .npz file names its own arrays", ir.Location(path))
        # numpy.savez calls arrays that were given no name arr_0, arr_1 and so on.
        if list(loaded) == [f"arr_{index}" for index in range(len(loaded))] and not name:
            result.positional.extend(loaded.values())
        elif repeated := sorted(loaded.keys() & result.named.keys()):
            raise ir.Error(f"the input {repeated[0]!r} is given twice", ir.Location(path))
        else:
            result.named.update(loaded)
    return result


def split(specs: Sequence[TensorSpec], source: str) -> tuple[str | None, str]:
    """The input's name, if `source` starts with one, and the path. Either may hold an equals sign."""
    for spec in specs:
        if source.startswith(f"{spec.name}="):
            return spec.name, source.removeprefix(f"{spec.name}=")
    if "=" in source and not os.path.exists(source):
        names = ", ".join(spec.name for spec in specs)
        raise ir.Error(f"--input={source} is no file, and does not start with the name of an input: {names}")
    return None, source
