"""Finds the program that takes a call's shapes.

Mostly a model's first program takes all calls. It hands on those that it cannot take, and only these may wait for a
compile. That makes one of three kinds of program:

  - one for large batches, if the first runs the samples one by one;
  - one for each value of a size that could not stay free;
  - one for exactly these shapes, if they break a condition that only the first program has, and not the model.
"""

import threading
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.api.backend import Instance, Recipe
from qfuse.api.signature import Shapes, as_array
from qfuse.frontends.options import ImportOptions
from qfuse.system import forks

# How many programs beyond the first keep their code.
_MOST_PROGRAMS = 16
# What an instance with state gives for a call that does not fit it.
_MISFIT = object()
# A program's options, and whether it takes a batch all at once.
_Key = tuple[ImportOptions, bool]


class Dispatcher:
    """No lock that a caller with other shapes needs is held during a compile."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self._make_locks()
        forks.repair_in_child(self, Dispatcher._make_locks)
        is_bounded = recipe.options.max_sizes is not None
        self.first = recipe.backend(recipe.file, recipe.options, self._slow_path, together=is_bounded)
        # The instance that ran last. It holds the state.
        self.current, self.signature = self.first, self.first.signature
        self._instances: dict[_Key, Instance] = {}

    def _make_locks(self) -> None:
        # Calls that share state take turns.
        self.turn = threading.RLock()
        self._table_lock = threading.RLock()
        # Callers that need the same code wait for one compile.
        self._compiling: dict[_Key, threading.RLock] = {}

    def call(self, /, *inputs: object, **named_inputs: object) -> Any:
        given = self.signature.order(inputs, named_inputs)
        return (
            self._convert_and_run(given) if self.signature.state or self.signature.written else self.first.call(*given)
        )

    def take_turn(self, /, *inputs: object, **named_inputs: object) -> Any:
        """Calls a model that has state. Such calls run one at a time."""
        with self.turn:
            results = self.current.call(*inputs, **named_inputs)
        return self.call(*inputs, **named_inputs) if results is _MISFIT else results

    def resume(self, shapes: Shapes) -> Instance:
        return self._switch_to(self._for_shapes(shapes))

    def _slow_path(self, /, *inputs: object, **named_inputs: object) -> Any:
        """A call with state holds `turn`. It gets `_MISFIT`, so that it can release the lock before it compiles."""
        if self.signature.state:
            return _MISFIT
        if named_inputs or len(inputs) != len(self.signature.inputs):
            return self.call(*inputs, **named_inputs)
        return self._convert_and_run(inputs)

    def _convert_and_run(self, given: Sequence[Any]) -> Any:
        signature, given = self.signature, list(map(as_array, given))
        arrays = signature.check(given)
        instance = self._for_shapes(tuple(array.shape for array in arrays))
        if signature.state:
            with self.turn:
                results = self._switch_to(instance).call(*arrays)
        else:
            results = instance.call(*arrays)
        for position in signature.written:
            np.copyto(given[position], arrays[position])
        return results

    def _for_shapes(self, shapes: Shapes) -> Instance:
        """Which code serves a call depends on nothing but its shapes, so that no result depends on earlier calls."""
        location, reason = ir.Location(self.recipe.file.name), self.signature.misfit(shapes)
        if reason is None:
            return self.first
        if self.recipe.options.max_sizes is not None:
            raise ir.Error(reason, location)
        for key in self._candidates(shapes):
            try:
                instance = self._instance(key, reason)
            except ir.Error as error:
                # Only a program for the very shapes can fail through a fault of the call.
                if key[1] or not self.signature.unknowns or self.signature.fixed_because:
                    raise
                raise ir.Error(
                    f"{reason}: {error.location.name}: {error.message}".replace(": : ", ": "), location
                ) from None
            if instance.signature.final_outputs and not self.signature.final_outputs:
                raise ir.Error(
                    "for inputs of these shapes, data decides a shape; give them as `input_shapes`", location
                )
            if (misfit := instance.signature.misfit(shapes)) is None:
                return instance
            reason = misfit
        raise ir.Error(f"the model cannot take inputs of the shapes {list(map(list, shapes))}", location)

    def _candidates(self, shapes: Shapes) -> Iterator[_Key]:
        options, signature = self.recipe.options, self.signature
        if signature.unknowns:
            named = (zip(s.size_names, shape, strict=False) for s, shape in zip(signature.inputs, shapes, strict=True))
            sizes = {name: size for pairs in named for name, size in pairs if name in signature.fixed_names}
            if sizes or signature.better_together:
                yield replace(options, fixed_sizes=tuple(sizes.items())), True
        yield replace(options, input_shapes=shapes), False

    def _instance(self, key: _Key, reason: str) -> Instance:
        file, own_options, backend = self.recipe
        with self._table_lock:
            if instance := self._instances.pop(key, None):
                self._instances[key] = instance
                return instance
            compiling = self._compiling.setdefault(key, threading.RLock())
        try:
            with compiling, forks.postponed():
                instance = self._instances.get(key) or backend(file, key[0], self._slow_path, together=key[1])
                with self._table_lock:
                    self._instances[key] = instance
                    # These are freed after the lock, since freeing code waits for LLVM.
                    _evicted = [self._instances.pop(old) for old in list(self._instances)[:-_MOST_PROGRAMS]]
        finally:
            self._compiling.pop(key, None)
        if key[0] == own_options:
            self.first.hand_over_to(instance.call)
        elif own_options.input_shapes is None and backend.keywords is not None:
            cause = self.signature.fixed_because or reason
            warnings.warn(f"{file.name} is compiled again for each new shape: {cause}", RuntimeWarning, stacklevel=1)
        return instance

    def _switch_to(self, instance: Instance) -> Instance:
        previous = self.current
        if instance is not previous and instance.signature.state:
            # State that depends on the shapes, such as a cell for each sample, starts afresh.
            old, new = ([array.size for array in each.state()] for each in (previous, instance))
            instance.restore(previous.state() if old == new else None)
        self.current = instance
        return instance
