"""The object that `compile` and `interpret` give."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from qfuse.api.signature import Signature


class Model:
    """Call it with NumPy arrays, by position or by name. It gives one array, or a named tuple of them.

    `inputs` and `outputs` describe the tensors. `arena_bytes` is all the working memory of one call.
    """

    # `__call__` is a slot, not a method, so that a call reaches generated code without a Python frame.
    __slots__ = ("__call__", "__weakref__", "arena_bytes", "inputs", "outputs")

    def __init__(self, signature: Signature, call: Callable[..., Any], arena_bytes: int = 0) -> None:
        self.inputs, self.outputs, self.arena_bytes = signature.inputs, signature.outputs, arena_bytes
        setattr(self, "__call__", call)  # noqa: B010

    if TYPE_CHECKING:

        def __call__(self, *inputs: Any, **named_inputs: Any) -> Any: ...

    def reset(self) -> None:
        """Forgets streaming state. A model without state has nothing to forget."""

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return f"<qfuse.Model ({inputs}) -> ({outputs})>"
