"""What a model is made from, and what the compiler and the interpreter each give it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from qfuse import ir
from qfuse.api.loading import ModelFile
from qfuse.api.signature import Signature
from qfuse.frontends.options import ImportOptions


class Instance(Protocol):
    """A model made ready for the input shapes that its signature states."""

    signature: Signature
    arena_bytes: int
    # It runs arrays that fit exactly, and hands any other call to the slow path. The state changes all at once, when
    # the call has succeeded.
    call: Callable[..., Any]

    def hand_over_to(self, call: Callable[..., Any]) -> None:
        """Makes another instance's `call` this one's slow path."""

    def state(self) -> list[ir.Array]:
        """An array for each of `signature.state`, which later calls leave alone."""

    def restore(self, state: Sequence[ir.Array] | None) -> None:
        """The arrays need only the right types and numbers of elements. None stands for the state after a reset."""


class Backend(Protocol):
    @property
    def keywords(self) -> dict[str, Any] | None:
        """Those that `compile` has beyond `interpret`'s. The interpreter has None."""

    def __call__(
        self, file: ModelFile, options: ImportOptions, slow_path: Callable[..., Any], together: bool
    ) -> Instance:
        """Unless `together`, a program may take only small batches, if that makes it faster for them."""


class Recipe(NamedTuple):
    file: ModelFile
    options: ImportOptions
    backend: Backend
