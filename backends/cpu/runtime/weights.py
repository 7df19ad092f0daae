"""Brings a program's large constants into memory. They lie outside its pool, so that a model's programs share them."""

import itertools
from collections.abc import Iterable, MutableMapping

from qfuse import ir, system
from qfuse.backends.cpu.codegen.memory import Weight
from qfuse.backends.cpu.runtime.memory import allocate
from qfuse.dialects.kernel.convention import ARENA_ALIGNMENT

# Up to this many bytes, mapped weights are copied all the same: huge pages are worth more than sharing with others.
_MOST_COPIED = 2**25
_FREED_AT_ONCE = 2**25


def starts_of(arrays: Iterable[ir.Array]) -> list[int]:
    """Where each starts if they are laid end to end, and where the next would."""
    return list(itertools.accumulate((each.size + -each.size % ARENA_ALIGNMENT for each in arrays), initial=0))


def load_weights(weights: dict[str, Weight], loaded: MutableMapping[str, ir.Array]) -> None:
    """Copies the weights to their final place in memory, unless they are large and mapped from a file.

    That file is an entry of the cache, or for weights that needed no packing, such as a table of embeddings, the
    temporary copy of the model's file. Weights that `loaded` has already, by their digests, are shared. The others are
    added to it.
    """
    found = {name: data for name in weights if (data := loaded.get(name)) is not None}
    weights |= {name: weights[name]._replace(data=data) for name, data in found.items()}
    new = [name for name in weights if name not in found]
    files = {name: file for name in new if (file := system.mapped_file_of(weights[name].data))}
    staying = files if sum(weights[name].data.size for name in files) > _MOST_COPIED else {}
    for file in set(staying.values()):
        # Checksums have read all of it, and its pages would otherwise stay resident.
        system.page_out(file)
    copied = [name for name in new if name not in staying]
    starts = starts_of(weights[name].data for name in copied)
    memory = allocate(starts[-1])
    for name, (start, end) in zip(copied, itertools.pairwise(starts), strict=True):
        copy = memory[start : start + weights[name].data.size]
        copy[:] = weights[name].data
        weights[name] = Weight(weights[name].slot, copy)
        # So that they never all take their room twice.
        if start // _FREED_AT_ONCE < end // _FREED_AT_ONCE:
            system.return_freed_memory()
    loaded.update((name, weights[name].data) for name in new)
