"""The `--input` flag: a model's arguments from files, or seeded random ones."""

import os
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from absl import flags

from qfuse import ir
from qfuse.api.signature import TensorSpec
from qfuse.tools.cli import arrays


class Arguments(NamedTuple):
    positional: list[ir.Array]
    named: dict[str, ir.Array]


def define(values: flags.FlagValues) -> None:
    help = "FILE.npy for the next input, NAME=FILE.npy for that input, or FILE.npz for several by name. Repeat it."
    flags.DEFINE_multi_string("input", [], help, flag_values=values)


def arguments(specs: Sequence[TensorSpec], values: flags.FlagValues) -> Arguments:
    if values.input or not specs:
        return _from_files(specs, values.input)
    print("No --input was given: using seeded random data.", file=sys.stderr)
    noise = random_inputs(specs)
    by_name = {spec.name: array for spec, array in zip(specs, noise, strict=True)}
    # Some models take inputs only by name, and others give one name to several.
    return Arguments([], by_name) if len(by_name) == len(specs) else Arguments(noise, {})


def random_inputs(specs: Sequence[TensorSpec], seed: int = 0) -> list[ir.Array]:
    """Noise for each input. Free sizes are 1."""
    generator = np.random.default_rng(seed)
    return [_noise(spec, generator) for spec in specs]


def _noise(spec: TensorSpec, generator: np.random.Generator) -> ir.Array:
    shape = [1 if size < 0 else size for size in spec.shape]
    if spec.dtype.kind not in "iub":
        return generator.standard_normal(shape).astype(spec.dtype)
    # Wide integers without a scale are likely to be indices, which must stay in bounds.
    if spec.dtype.kind == "b" or (spec.scale is None and spec.dtype.itemsize > 2):
        return generator.integers(0, 2, shape).astype(spec.dtype)
    limits = np.iinfo(spec.dtype)
    return generator.integers(limits.min, limits.max, shape, spec.dtype, endpoint=True)


def _from_files(specs: Sequence[TensorSpec], sources: Sequence[str]) -> Arguments:
    result = Arguments([], {})
    for source in sources:
        name, path = _split(specs, source)
        loaded = arrays.read(path)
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


def _split(specs: Sequence[TensorSpec], source: str) -> tuple[str | None, str]:
    """The input's name, if `source` starts with one, and the path. Either may hold an equals sign."""
    for spec in specs:
        if source.startswith(f"{spec.name}="):
            return spec.name, source.removeprefix(f"{spec.name}=")
    if "=" in source and not os.path.exists(source):
        names = ", ".join(spec.name for spec in specs)
        raise ir.Error(f"--input={source} is no file, and does not start with the name of an input: {names}")
    return None, source
