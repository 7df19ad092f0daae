"""The object that `compile` and `interpret` give."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from qfuse import ir
from qfuse.api import pickles, pickles_format1
from qfuse.api.backend import Recipe
from qfuse.api.carried import Carrier
from qfuse.api.dispatch import Dispatcher
from qfuse.api.signature import Shapes
from qfuse.api.stages import Stages
from qfuse.system import forks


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
            self._dispatcher = dispatcher = Dispatcher(recipe)
            signature = dispatcher.signature
            direct = not signature.written and signature.most_positional == len(signature.inputs)
        self.inputs, self.outputs, self.arena_bytes = (
            signature.inputs,
            signature.final_outputs or signature.outputs,
            dispatcher.current.arena_bytes,
        )
        call = dispatcher.call if not direct else dispatcher.take_turn if signature.state else dispatcher.current.call
        setattr(self, "__call__", Stages(dispatcher).call if signature.final_outputs else call)  # noqa: B010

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
        named = {spec.name: array for spec, array in zip(signature.state, state, strict=True)}
        return unpickle_model, (pickles.record_of(dispatcher.recipe, signature.input_shapes, named),)

    def __setstate__(self, format1: tuple[Shapes, bytes]) -> None:
        instance = self._dispatcher.resume(format1[0])
        instance.restore(pickles_format1.state_of(format1[1], instance.signature))

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return f"<qfuse.Model ({inputs}) -> ({outputs})>"


class _CarryingModel(Model):
    __slots__ = ("_carrier",)

    def __init__(self, recipe: Recipe) -> None:
        self._carrier = carrier = Carrier(recipe)
        self.inputs, self.outputs = carrier.signature.inputs, carrier.signature.outputs
        self.arena_bytes = carrier.arena_bytes
        setattr(self, "__call__", carrier.call)  # noqa: B010

    def reset(self) -> None:
        self._carrier.restore({})

    def __reduce__(self) -> tuple[Any, ...]:
        return unpickle_model, (self._carrier.record(),)


def model_of(recipe: Recipe) -> Model:
    return _CarryingModel(recipe) if recipe.options.state else Model(recipe)


def unpickle_model(record: Mapping[str, Any]) -> Model:
    """What a pickled model calls. See docs/pickles.md for the record."""
    with forks.postponed():
        model = model_of(pickles.recipe_of(record))
    if isinstance(model, _CarryingModel):
        model._carrier.restore(pickles.arrays_of(record))
    elif record["state"]:
        instance = model._dispatcher.resume(record["last_input_shapes"])
        instance.restore(pickles.state_of(record, instance.signature))
    return model


# Pickles name it `qfuse.unpickle_model`, wherever it lives.
unpickle_model.__module__ = "qfuse"


def example_shapes(model: Model) -> Shapes | None:
    """Input shapes that a first call could have. None if they depend on the state that the model carries."""
    return None if isinstance(model, _CarryingModel) else model._dispatcher.signature.example_shapes()


def direct_call(model: Model, arrays: Sequence[ir.Array]) -> Callable[..., Any]:
    """The code for arrays like these, in the order of `model.inputs`. It is for a model that has no other caller."""
    dispatcher = model._dispatcher
    return dispatcher.resume(tuple(array.shape for array in arrays)).call
