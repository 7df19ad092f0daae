"""Checks the user's samples as they stream by, and sets some aside to judge on."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qfuse import ir, system
from qfuse.api.samples import unstack
from qfuse.api.signature import TensorSpec, as_array

Sample = dict[str, ir.Array]
Samples = Iterable[Any] | Mapping[str, Any]

_FEWEST = 8
_FIRST_STRIDE, _MOST_ASIDE = 4, 16


def checked(samples: Samples, specs: Sequence[TensorSpec]) -> Iterator[Sample]:
    """Errors about all of them come after the last."""
    count, digests = 0, set[bytes]()
    for count, given in enumerate(_calls(samples, specs), 1):
        try:
            sample = {spec.name: spec.check(array) for spec, array in zip(specs, _ordered(given, specs), strict=True)}
            for name, array in sample.items():
                if array.dtype.kind in "fV" and np.isnan(array).any():
                    raise ir.Error(f"{name!r} has NaN")
        except ir.Error as error:
            raise ir.Error(f"sample {count}: {error.message}") from None
        if len(digests) < _FEWEST:
            digests.add(hashlib.sha256(b"".join(array.tobytes() for array in sample.values())).digest())
        yield sample
    if count < _FEWEST:
        raise ir.Error(f"expected at least {_FEWEST} samples, and better 100, but got {count}")
    if len(digests) < _FEWEST:
        kinds = "are all alike" if len(digests) == 1 else f"are copies of only {len(digests)}"
        raise ir.Error(
            f"the {count} samples {kinds}; give at least {_FEWEST} different inputs, as the model will see them"
        )


def with_fixed_sizes(samples: Iterable[Sample], shapes: Sequence[Sequence[int]]) -> Iterator[Sample]:
    """Where the model has a free size, `shapes` may have that of the first sample."""
    for count, sample in enumerate(samples, 1):
        for (name, array), shape in zip(sample.items(), shapes, strict=True):
            pairs = zip(shape, array.shape, strict=False)
            if array.ndim != len(shape) or any(size != given for size, given in pairs if ir.is_fixed(size)):
                wanted = [size if ir.is_fixed(size) else -1 for size in shape]
                message = f"{name!r} has the shape {list(array.shape)}, but the quantized model can only take {wanted}"
                raise ir.Error(f"sample {count}: {message}")
        yield sample


def _ordered(given: Any, specs: Sequence[TensorSpec]) -> list[Any]:
    """Arrays that the model has no input for, such as labels, are passed over."""
    if not isinstance(given, Mapping):
        if len(specs) != 1:
            raise ir.Error(
                f"expected a dict of the inputs ({', '.join(map(str, specs))}), but got a {type(given).__name__}"
            )
        return [as_array(given)]
    if missing := [str(spec) for spec in specs if spec.name not in given]:
        raise ir.Error(f"expected the input {missing[0]}, but got {', '.join(map(repr, given)) or 'none'}")
    return [as_array(given[spec.name]) for spec in specs]


def _calls(samples: Samples, specs: Sequence[TensorSpec]) -> Iterator[Any]:
    """An array, or a dict of them, is a stack: the samples lie along a new first axis, or along the batch."""
    if isinstance(samples, Mapping) or hasattr(samples, "__dlpack__"):
        return _unstacked(list(map(np.asarray, _ordered(samples, specs))), specs)
    if isinstance(samples, str | bytes) or not isinstance(samples, Iterable):
        raise ir.Error(f"expected samples, each a dict of arrays by input name, but got a {type(samples).__name__}")
    return iter(samples)


def _unstacked(stacks: Sequence[ir.Array], specs: Sequence[TensorSpec]) -> Iterator[Sample]:
    singles = [replace(spec, shape=(1, *spec.shape[1:])) if spec.shape[:1] == (-1,) else spec for spec in specs]
    # The first few tell how they lie. A list of all would grow with their number.
    is_even = len({stack.shape[:1] for stack in stacks}) == 1 and stacks[0].ndim > 0
    heads = [stack[:_FEWEST] for stack in stacks if is_even]
    if not (calls := unstack(specs, heads) or unstack(singles, heads)):
        wanted, got = ", ".join(map(str, specs)), ", ".join(f"{stack.dtype}{list(stack.shape)}" for stack in stacks)
        raise ir.Error(f"expected several samples of ({wanted}) along a first axis, but got {got}")
    for parts in zip(*stacks, strict=True):
        yield {spec.name: part.reshape(x.shape) for spec, part, x in zip(specs, parts, calls[0], strict=True)}
        for stack in stacks:
            # What has been read of a file need not stay in memory.
            if stack.flags.c_contiguous and (file := system.mapped_file_of(stack)):
                system.page_out(file)


def setting_aside(samples: Iterable[Sample], aside: list[Sample]) -> Iterator[Sample]:
    """Gives all but some that are spread evenly over the whole stream. Those end up in `aside`."""
    stride = _FIRST_STRIDE
    for count, sample in enumerate(samples, 1):
        if count % stride:
            yield sample
            continue
        # A generator may fill the same arrays again.
        aside.append({name: array.copy() for name, array in sample.items()})
        if len(aside) > _MOST_ASIDE:
            yield from aside[::2]
            aside[:], stride = aside[1::2], 2 * stride
