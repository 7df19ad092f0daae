"""The object that `compile` and `interpret` give, and the way from a call to the code for its shapes."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from qfuse import ir
from qfuse.api import pickles, pickles_format1
from qfuse.api.backend import Instance, Recipe
from qfuse.api.lengths import Shapes, call_padded, capacity_for, length_in, with_room
from qfuse.system import forks

# How many sets of input shapes keep their code.
_MOST_SPECIALIZATIONS = 16
# What an instance with state gives for a call that does not fit it.
_MISFIT = object()


class Model:
    """Call it with NumPy arrays, by position or by name. It gives one array, or a named tuple of them.

    `inputs` and `outputs` describe the tensors. `arena_bytes` is all the working memory of one call.
    """

    # `__call__` is a slot, not a method, so that a call reaches generated code without a Python frame.
    __slots__ = ("__call__", "__weakref__", "_dispatcher", "arena_bytes", "inputs", "outputs")

    def __init__(self, recipe: Recipe, *format1: Any) -> None:
        """A pickle of format 1 calls this with three arguments of its own."""
        with forks.postponed():
            if format1:
                recipe = pickles.recipe_of(pickles_format1.record_of(recipe, *format1))
            self._dispatcher = dispatcher = _Dispatcher(recipe)
            signature = dispatcher.signature
            direct = not signature.written and signature.most_positional == len(signature.inputs)
        self.inputs, self.outputs, self.arena_bytes = (
            signature.inputs,
            signature.outputs,
            dispatcher.current.arena_bytes,
        )
        call = dispatcher.call if not direct else dispatcher.take_turn if signature.state else dispatcher.current.call
        setattr(self, "__call__", call)  # noqa: B010

    if TYPE_CHECKING:

        def __call__(self, /, *inputs: Any, **named_inputs: Any) -> Any: ...

    def reset(self) -> None:
        """Forgets streaming state."""
        with self._dispatcher.turn:
            self._dispatcher.current.restore(None)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is compiled anew, for the CPU that it lands on."""
        dispatcher = self._dispatcher
        with dispatcher.turn:
            signature, state = dispatcher.current.signature, dispatcher.current.state()
        return unpickle_model, (pickles.record_of(dispatcher.recipe, signature, state),)

    def __setstate__(self, format1: tuple[Shapes, bytes]) -> None:
        instance = self._dispatcher.resume(format1[0])
        instance.restore(pickles_format1.state_of(format1[1], instance.signature))

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return f"<qfuse.Model ({inputs}) -> ({outputs})>"


def unpickle_model(record: Mapping[str, Any]) -> Model:
    """What a pickled model calls. See docs/pickles.md for the record."""
    with forks.postponed():
        model = Model(pickles.recipe_of(record))
    if record["state"]:
        instance = model._dispatcher.resume(record["last_input_shapes"])
        instance.restore(pickles.state_of(record, instance.signature))
    return model


# Pickles name it `qfuse.unpickle_model`, wherever it lives.
unpickle_model.__module__ = "qfuse"


def direct_call(model: Model, arrays: Sequence[ir.Array]) -> Callable[..., Any]:
    """The code for arrays like these, in the order of `model.inputs`. It is for a model that has no other caller."""
    dispatcher = model._dispatcher
    return dispatcher.resume(dispatcher.signature.shapes_to_compile(arrays)).call


class _Dispatcher:
    """No lock that a caller with other shapes needs is held during a compile."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self._make_locks()
        forks.repair_in_child(self, _Dispatcher._make_locks)
        # The instance that ran last. It holds the state.
        self.current = recipe.backend(recipe.file, recipe.options, self._slow_path)
        self.signature = self.current.signature
        # By input shapes and, for those with a length, the capacity that was asked for.
        self._instances: dict[tuple[Shapes, int | None], Instance] = {(self.signature.input_shapes, None): self.current}
        self._need_fixed_lengths: set[Shapes] = set()

    def _make_locks(self) -> None:
        # Calls that share state take turns.
        self.turn = threading.RLock()
        self._table_lock = threading.RLock()
        # Callers that need the same code wait for one compile.
        self._compiling: dict[tuple[Shapes, int | None], threading.RLock] = {}

    def call(self, /, *inputs: object, **named_inputs: object) -> Any:
        signature = self.signature
        given = signature.order(inputs, named_inputs)
        arrays = signature.check(given)
        shapes = signature.shapes_to_compile(arrays)
        if (length := length_in(signature, shapes)) and (shared := self._for_any_length(shapes, length)):
            return call_padded(shared.signature, shared.call, arrays, length)
        instance = self._for_shapes(shapes)
        if signature.state:
            with self.turn:
                results = self._switch_to(instance).call(*arrays)
        else:
            results = self._switch_to(instance).call(*arrays)
        for position in signature.written:
            np.copyto(given[position], arrays[position])
        return results

    def take_turn(self, /, *inputs: object, **named_inputs: object) -> Any:
        with self.turn:
            results = self.current.call(*inputs, **named_inputs)
        return self.call(*inputs, **named_inputs) if results is _MISFIT else results

    def resume(self, shapes: Shapes) -> Instance:
        return self._switch_to(self._for_shapes(shapes))

    def _slow_path(self, /, *inputs: object, **named_inputs: object) -> Any:
        """A call with state must give up its turn before it compiles."""
        return _MISFIT if self.signature.state else self.call(*inputs, **named_inputs)

    def _instance(self, shapes: Shapes, capacity: int | None = None) -> Instance:
        key, (file, options, backend) = (shapes, capacity), self.recipe
        with self._table_lock:
            if instance := self._instances.pop(key, None):
                self._instances[key] = instance
                return instance
            compiling = self._compiling.setdefault(key, threading.RLock())
        try:
            with compiling, forks.postponed():
                instance = self._instances.get(key) or backend(
                    file, replace(options, input_shapes=shapes, capacity=capacity), self._slow_path
                )
                with self._table_lock:
                    self._instances[key] = instance
                    # These are freed after the lock, since freeing code waits for LLVM.
                    _evicted = [self._instances.pop(old) for old in list(self._instances)[:-_MOST_SPECIALIZATIONS]]
            return instance
        finally:
            self._compiling.pop(key, None)

    def _for_any_length(self, shapes: Shapes, length: int) -> Instance | None:
        """Which code serves a length depends on nothing but the shapes, so that no result depends on earlier calls."""
        capacity = capacity_for(self.signature, shapes, length)
        shapes = with_room(self.signature, shapes, capacity)
        if shapes in self._need_fixed_lengths:
            return None
        try:
            instance = self._instance(shapes, capacity)
        except ir.Error:
            # If the call is at fault, static code says so in terms of its own shapes.
            self._need_fixed_lengths.add(shapes)
            return None
        return instance if length <= instance.signature.capacity else None

    def _for_shapes(self, shapes: Shapes) -> Instance:
        current = self.current
        instance = current if shapes == current.signature.input_shapes else self._instance(shapes)
        if instance.signature.input_shapes != shapes:
            message = f"the model cannot take inputs of the shapes {list(map(list, shapes))}"
            raise ir.Error(message, ir.Location(self.recipe.file.name))
        return instance

    def _switch_to(self, instance: Instance) -> Instance:
        previous = self.current
        if instance is not previous and instance.signature.state:
            # State that depends on the shapes, such as a cell for each sample, starts afresh.
            old, new = ([array.size for array in each.state()] for each in (previous, instance))
            instance.restore(previous.state() if old == new else None)
        self.current = instance
        return instance
