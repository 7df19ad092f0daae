"""The object that `compile` and `interpret` give, and the way from a call to the code for its shapes."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from qfuse import ir
from qfuse.api.lengths import Shapes, call_padded, capacity_for, length_in, with_room
from qfuse.api.loading import ModelFile
from qfuse.api.signature import Signature
from qfuse.frontends.options import ImportOptions

# How many sets of input shapes keep their code.
_MOST_SPECIALIZATIONS = 16


class Instance(Protocol):
    """A model made ready for one set of input shapes."""

    signature: Signature
    arena_bytes: int
    # It runs arrays that fit exactly, and hands any other call to the slow path.
    call: Callable[..., Any]

    def state(self) -> bytes: ...

    def restore(self, state: bytes | None) -> None:
        """None stands for the state after a reset."""


# Makes an instance from a file, what to read of it, and the slow path.
Backend = Callable[[ModelFile, ImportOptions, Callable[..., Any]], Instance]


class Model:
    """Call it with NumPy arrays, by position or by name. It gives one array, or a named tuple of them.

    `inputs` and `outputs` describe the tensors. `arena_bytes` is all the working memory of one call.
    """

    # `__call__` is a slot, not a method, so that a call reaches generated code without a Python frame.
    __slots__ = ("__call__", "__weakref__", "_dispatcher", "arena_bytes", "inputs", "outputs")

    def __init__(self, file: ModelFile, options: ImportOptions, backend: Backend) -> None:
        self._dispatcher = dispatcher = _Dispatcher(file, options, backend)
        signature = dispatcher.signature
        self.inputs, self.outputs, self.arena_bytes = (
            signature.inputs,
            signature.outputs,
            dispatcher.current.arena_bytes,
        )
        direct = not signature.written and signature.most_positional == len(signature.inputs)
        call = (
            dispatcher.call if not direct else dispatcher.take_turn if signature.stateful else dispatcher.current.call
        )
        setattr(self, "__call__", call)  # noqa: B010

    if TYPE_CHECKING:

        def __call__(self, /, *inputs: Any, **named_inputs: Any) -> Any: ...

    def reset(self) -> None:
        """Forgets streaming state."""
        with self._dispatcher.lock:
            self._dispatcher.current.restore(None)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is compiled anew, for the CPU that it lands on."""
        dispatcher = self._dispatcher
        with dispatcher.lock:
            shapes, state = dispatcher.current.signature.input_shapes, dispatcher.current.state()
        return Model, dispatcher.recipe, (shapes, state) if state else None

    def __setstate__(self, streaming: tuple[Shapes, bytes]) -> None:
        self._dispatcher.switch_to(streaming[0]).restore(streaming[1])

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return f"<qfuse.Model ({inputs}) -> ({outputs})>"


class _Dispatcher:
    def __init__(self, file: ModelFile, options: ImportOptions, backend: Backend) -> None:
        self.recipe = (file, options, backend)
        self.lock = threading.RLock()
        # The instance that ran last. It holds the state.
        self.current = backend(file, options, self.call)
        self.signature = self.current.signature
        # By input shapes and, for those with a length, the capacity that was asked for.
        self._instances: dict[tuple[Shapes, int | None], Instance] = {(self.signature.input_shapes, None): self.current}
        self._need_fixed_lengths: set[Shapes] = set()

    def call(self, /, *inputs: object, **named_inputs: object) -> Any:
        signature = self.signature
        given = signature.order(inputs, named_inputs)
        arrays = signature.check(given)
        shapes = signature.shapes_to_compile(arrays)
        if (length := length_in(signature, shapes)) and (shared := self._for_any_length(shapes, length)):
            return call_padded(shared.signature, shared.call, arrays, length)
        with self.lock:
            instance = self.switch_to(shapes)
            # Calls that share state take turns.
            results = instance.call(*arrays) if signature.stateful else None
        if not signature.stateful:
            results = instance.call(*arrays)
        for position in signature.written:
            np.copyto(given[position], arrays[position])
        return results

    def take_turn(self, /, *inputs: object, **named_inputs: object) -> Any:
        with self.lock:
            return self.current.call(*inputs, **named_inputs)

    def _instance(self, shapes: Shapes, capacity: int | None = None) -> Instance:
        file, options, backend = self.recipe
        instance = self._instances.pop((shapes, capacity), None) or backend(
            file, replace(options, input_shapes=shapes, capacity=capacity), self.call
        )
        self._instances[shapes, capacity] = instance
        if len(self._instances) > _MOST_SPECIALIZATIONS:
            del self._instances[next(iter(self._instances))]
        return instance

    def _for_any_length(self, shapes: Shapes, length: int) -> Instance | None:
        """Which code serves a length depends on nothing but the shapes, so that no result depends on earlier calls."""
        capacity = capacity_for(self.signature, shapes, length)
        shapes = with_room(self.signature, shapes, capacity)
        with self.lock:
            if shapes in self._need_fixed_lengths:
                return None
            try:
                instance = self._instance(shapes, capacity)
            except ir.Error:
                # If the call is at fault, static code says so in terms of its own shapes.
                self._need_fixed_lengths.add(shapes)
                return None
        return instance if length <= instance.signature.capacity else None

    def switch_to(self, shapes: Shapes) -> Instance:
        previous = self.current
        if shapes != previous.signature.input_shapes:
            instance, location = self._instance(shapes), ir.Location(self.recipe[0].name)
            if instance.signature.input_shapes != shapes:
                raise ir.Error(f"the model cannot take inputs of the shapes {list(map(list, shapes))}", location)
            self.current = instance
            # State that depends on the shapes, such as a cell for each sample, starts afresh.
            state = previous.state()
            instance.restore(state if len(state) == len(instance.state()) else None)
        return self.current
