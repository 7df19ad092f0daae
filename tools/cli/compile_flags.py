"""The keywords of `qfuse.compile`, as flags that every command shares."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from absl import flags

import qfuse
from qfuse.api.loading import import_options
from qfuse.frontends.options import ImportOptions


class _ShapesParser(flags.ArgumentParser[list[tuple[int, ...]]]):
    def parse(self, argument: str) -> list[tuple[int, ...]]:
        shapes = [re.findall(r"[^,\s]+", shape) for shape in argument.split(":")]
        if not all(size.isdecimal() for shape in shapes for size in shape):
            raise ValueError("expected sizes with commas between them, and a colon between inputs, as in 1,8,8,1:1,4")
        return [tuple(map(int, shape)) for shape in shapes]


class _BoundsParser(flags.ArgumentParser[dict[str, int]]):
    def parse(self, argument: str) -> dict[str, int]:
        pairs = [each.rpartition("=") for each in argument.split(",")]
        if not all(name.strip() and size.strip().isdecimal() for name, _, size in pairs):
            raise ValueError("expected a bound for each size's name, as in batch=32,length=512")
        return {name.strip(): int(size) for name, _, size in pairs}


class _PairsParser(flags.ArgumentParser[dict[str, str]]):
    def parse(self, argument: str) -> dict[str, str]:
        pairs = [each.partition("=") for each in argument.split(",")]
        if not all(name.strip() and following.strip() for name, _, following in pairs):
            raise ValueError("expected an output for each input that is a state, as in h_in=h_out,c_in=c_out")
        return {name.strip(): following.strip() for name, _, following in pairs}


_TEXT = flags.ArgumentParser[str]()
_KEYWORDS: dict[str, tuple[flags.ArgumentParser[Any], object, str]] = {
    "threads": (flags.IntegerParser(), 1, "How many threads a call may use."),
    "optimize": (flags.EnumParser(["speed", "memory"]), "speed", "What to favour: speed or memory."),
    "target_cpu": (_TEXT, "host", "The CPU whose kernels to use: host, or an LLVM name such as haswell."),
    "reference": (flags.EnumParser(["litert", "tflm"]), "litert", "Whose rounding a .tflite gets: litert or tflm."),
    "entry": (_TEXT, None, "The signature or function to run, where the model has several."),
    "outputs": (flags.ListParser(), None, "Inner tensors to give instead of the outputs, as in a,b."),
    "input_shapes": (_ShapesParser(), None, "A shape for each input, in place of the model's, as in 1,8,8,1:1,4."),
    "max_sizes": (_BoundsParser(), None, "A bound for each free size, as in batch=32,length=512."),
    "config": (_TEXT, None, "The tfcompile config that names a GraphDef's feeds and fetches."),
}
NAMES = (*_KEYWORDS, "cache")


def define(values: flags.FlagValues, without: Collection[str] = ()) -> None:
    for name, (parser, default, help) in _KEYWORDS.items():
        if name not in without:
            flags.DEFINE(parser, name, default, help, values)
    if "cache" not in without:
        flags.DEFINE_bool("cache", True, "Keep compiled code on disk, and use it again.", values)


def define_state(values: flags.FlagValues) -> None:
    help = "Inputs that are fed the last call's outputs, as in h_in=h_out,c_in=c_out."
    flags.DEFINE(_PairsParser(), "state", None, help, values)


def options_of(values: flags.FlagValues) -> ImportOptions:
    names = "entry", "outputs", "reference", "config", "input_shapes", "max_sizes"
    return import_options(**{name: getattr(values, name) for name in names})


def compile_model(path: str, values: flags.FlagValues, state: Mapping[str, str] | None = None) -> qfuse.Model:
    return qfuse.compile(path, state=state, **{name: getattr(values, name) for name in NAMES})
