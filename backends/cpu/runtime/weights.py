"""Brings a program's large constants into memory. They lie outside its pool, so that a model's programs share them."""

import itertools
from collections.abc import Iterable, Mapping, MutableMapping

from qfuse import ir
from qfuse.backends.cpu.codegen.memory import Weight
from qfuse.backends.cpu.runtime.memory import allocate
from qfuse.dialects.kernel.convention import ARENA_ALIGNMENT

# Up to this many bytes, mapped weights are copied all the same: huge pages are worth more than sharing with others.
_MOST_COPIED = 2**25


def starts_of(arrays: Iterable[ir.Array]) -> list[int]:
    """Where each starts if they are laid end to end, and where the next would."""
    return list(itertools.accumulate((each.size + -each.size % ARENA_ALIGNMENT for each in arrays), initial=0))


def load_weights(weights: Mapping[str, Weight], loaded: MutableMapping[str, ir.Array]) -> dict[str, Weight]:
    """`loaded` has those of other programs, by their digests, and gains the rest."""
    found = {name: data for name in weights if (data := loaded.get(name)) is not None}
    new = {name: weight.data for name, weight in weights.items() if name not in found}
    *starts, size = starts_of(new.values())
    if size <= _MOST_COPIED or not all(weights[name].is_mapped for name in new):
        memory = allocate(size)
        for (name, data), start in zip(new.items(), starts, strict=True):
            new[name] = memory[start : start + data.size]
            new[name][:] = data
    loaded.update(new)
    return {name: weights[name]._replace(data=data) for name, data in (found | new).items()}
