"""A model that feeds some of its outputs back to its inputs: the keyword `state`.

A state that only grows lies in a buffer with room to spare, and a call writes past its end. Any other is the array
that the last call gave. Either way nothing is copied, and the state changes only once a call has succeeded.
"""

import functools
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from qfuse import ir
from qfuse.api import pickles
from qfuse.api.backend import Recipe
from qfuse.api.dispatch import Dispatcher
from qfuse.api.signature import Signature, TensorSpec, as_array
from qfuse.api.stages import Stages
from qfuse.dialects.func import interface
from qfuse.ir.sizes import substitute
from qfuse.system import forks

_MISFIT = object()
_LEAST_ROOM = 64


class _Held(NamedTuple):
    """`arrays` has each state by its name, and `filled` the value of each size that grows in place."""

    arrays: Mapping[str, ir.Array]
    filled: Mapping[str, int]


class Carrier:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self._pairs = recipe, dict(recipe.options.state)
        self._make_lock()
        forks.repair_in_child(self, Carrier._make_lock)
        self._instance = recipe.backend(recipe.file, recipe.options, lambda *_: _MISFIT, together=True)
        self._whole, self.arena_bytes = self._instance.signature, self._instance.arena_bytes
        whole = self._whole
        if whole.state:
            raise ir.Error("`state` cannot be used on a model that has state of its own", ir.Location(recipe.file.name))
        self._outputs = whole.final_outputs or whole.outputs
        if whole.final_outputs:
            self._check_pairs()
        self._states = {spec.name: spec for spec in whole.inputs if spec.name in self._pairs}
        # For each state that grows in place: the axis, and the name of its size.
        self._growing = {
            spec.name: (axis, name)
            for spec, shape in zip(whole.inputs, whole.input_shapes, strict=True)
            for axis, (name, size) in enumerate(zip(spec.size_names, shape, strict=False))
            if name and getattr(size, "name", None) == interface.room_for(name)
        }
        self._sizes = {interface.room_for(name): name for _, name in self._growing.values()}
        self._replaced = {state: name for state, name in self._pairs.items() if state not in self._growing}
        self._ports = [spec.name for spec in whole.inputs]
        shapes = zip(whole.outputs, whole.output_shapes, strict=True)
        self._totals = {self._sizes[spec.name]: shape[0] for spec, shape in shapes if spec.name in self._sizes}
        inputs = tuple(spec for spec in whole.inputs if spec.name not in (*self._states, *self._sizes))
        outputs = tuple(spec for spec in self._outputs if spec.name not in (*self._pairs.values(), *self._sizes))
        self.signature = Signature(inputs, outputs, (), (), (), whole.unordered, ())
        self.restore({})

    def _check_pairs(self) -> None:
        """Those of a model in one program were checked when it was read."""
        location = ir.Location(self.recipe.file.name)
        sides = ("input", self._pairs, self._whole.inputs), ("output", self._pairs.values(), self._outputs)
        for side, names, specs in sides:
            if missing := set(names) - {spec.name for spec in specs}:
                raise ir.Error(f"the model has no {side} named {min(missing)!r}", location)
        inputs, outputs = ({spec.name: spec.dtype for spec in specs} for _, _, specs in sides)
        for state, name in self._pairs.items():
            if inputs[state] != outputs[name]:
                types = f"they hold {outputs[name]} and {inputs[state]}"
                raise ir.Error(f"the output {name!r} cannot follow the input {state!r}: {types}", location)

    def _make_lock(self) -> None:
        self._turn = threading.RLock()

    def restore(self, arrays: Mapping[str, ir.Array]) -> None:
        """Without arrays, the next call starts from zeros."""
        with self._turn:
            self._held = self._holding({name: np.array(array) for name, array in arrays.items()})

    def _holding(self, arrays: Mapping[str, ir.Array]) -> _Held:
        growing = self._growing.items() if arrays else ()
        return _Held(arrays, {name: arrays[state].shape[axis] for state, (axis, name) in growing})

    def record(self) -> dict[str, Any]:
        with self._turn:
            held = self._held
            return pickles.record_of(self.recipe, None, {name: self._contents(held, name) for name in held.arrays})

    def _contents(self, held: _Held, state: str) -> ir.Array:
        if state not in self._growing:
            return held.arrays[state]
        axis, name = self._growing[state]
        return held.arrays[state][(slice(None),) * axis + (slice(held.filled[name]),)]

    def call(self, /, *inputs: object, **named_inputs: object) -> Any:
        signature = self.signature
        ordered = signature.order(inputs, named_inputs)
        with self._turn:
            # The program checks its arguments itself, far faster. Most calls fit it as they are.
            outputs = self._held.arrays and self._in_place(self._held, self._by_port(ordered))
            outputs = outputs or self._after_checks(self._by_port(signature.check(list(map(as_array, ordered)))))
        return signature.pack([outputs[spec.name] for spec in signature.outputs])

    def _by_port(self, inputs: Sequence[Any]) -> dict[str, Any]:
        return {spec.name: each for spec, each in zip(self.signature.inputs, inputs, strict=True)}

    def _after_checks(self, given: Mapping[str, ir.Array]) -> dict[str, ir.Array]:
        held = self._held if self._held.arrays else self._holding(self._zeros(given))
        values = self._whole.values_for(tuple(array.shape for array in self._arguments(held, given)))
        filled = {name: substitute(total, values) for name, total in self._totals.items()}
        roomy = held._replace(arrays={state: self._with_room(held, state, filled) for state in held.arrays})
        if outputs := self._in_place(roomy, given):
            return outputs
        if self.recipe.options.max_sizes is not None:
            reason = self._whole.misfit(tuple(array.shape for array in self._arguments(roomy, given)))
            raise ir.Error(str(reason), ir.Location(self.recipe.file.name))
        return self._by_hand(held, given)

    def _zeros(self, given: Mapping[str, ir.Array]) -> dict[str, ir.Array]:
        """A size that no input has, and that the model leaves free, starts at 0."""
        sizes = {
            name: size
            for spec in self.signature.inputs
            for name, size in zip(spec.size_names, given[spec.name].shape, strict=False)
        }

        def zeros(spec: TensorSpec, stated: Sequence[int]) -> ir.Array:
            named = zip(spec.size_names, stated, strict=True)
            shape = [size if ir.is_fixed(size) else sizes.get(name, 0) for name, size in named]
            return spec.quantize(np.zeros(shape)) if spec.scale is not None else np.zeros(shape, spec.dtype)

        inputs = zip(self._whole.inputs, self._whole.input_shapes, strict=True)
        return {spec.name: zeros(spec, shape) for spec, shape in inputs if spec.name in self._states}

    def _arguments(self, held: _Held, given: Mapping[str, Any]) -> list[Any]:
        sizes = {port: np.empty((held.filled[name], 0), np.int8) for port, name in self._sizes.items()}
        return list(map({**given, **held.arrays, **sizes}.__getitem__, self._ports))

    def _in_place(self, held: _Held, given: Mapping[str, Any]) -> dict[str, ir.Array] | None:
        """None if the call does not fit the program, or that is only the first of several stages."""
        if self._whole.final_outputs or (results := self._instance.call(*self._arguments(held, given))) is _MISFIT:
            return None
        outputs = _by_name(self._whole.outputs, results)
        replaced = {state: outputs[name] for state, name in self._replaced.items()}
        filled = {name: len(outputs[port]) for port, name in self._sizes.items()}
        self._held = _Held({**held.arrays, **replaced}, filled)
        return outputs

    def _with_room(self, held: _Held, state: str, filled: Mapping[str, int]) -> ir.Array:
        """Growing by half keeps the copies rare."""
        array, (axis, name) = held.arrays[state], self._growing.get(state, (0, ""))
        if not name or filled[name] <= array.shape[axis]:
            return array
        room = max(filled[name] * 3 // 2, _LEAST_ROOM)
        larger = np.empty((*array.shape[:axis], room, *array.shape[axis + 1 :]), array.dtype)
        self._contents(held._replace(arrays={state: larger}), state)[...] = self._contents(held, state)
        return larger

    @functools.cached_property
    def _plain(self) -> Dispatcher:
        return Dispatcher(self.recipe._replace(options=replace(self.recipe.options, state=())))

    @functools.cached_property
    def _stages(self) -> Stages:
        return Stages(self._plain)

    def _by_hand(self, held: _Held, given: Mapping[str, ir.Array]) -> dict[str, ir.Array]:
        """As a caller would without `state`. That finds the code for these shapes, or says what is wrong with them."""
        ports = {**given, **{state: self._contents(held, state) for state in held.arrays}}
        signature = self._plain.signature
        results = (self._stages if signature.final_outputs else self._plain).call(**ports)
        outputs = _by_name(signature.final_outputs or signature.outputs, results)
        self.restore({state: outputs[name] for state, name in self._pairs.items()})
        return outputs


def _by_name(specs: Sequence[TensorSpec], results: Any) -> dict[str, ir.Array]:
    arrays: Sequence[ir.Array] = [results] if len(specs) == 1 else results
    return {spec.name: array for spec, array in zip(specs, arrays, strict=True)}
