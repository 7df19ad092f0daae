"""What a model is made from, and what the compiler and the interpreter each give it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from qfuse import ir
from qfuse.api.loading import ModelFile
from qfuse.api.signature import Signature
from qfuse.frontends.options import ImportOptions


class Instance(Protocol):
    """A model made ready for the input shapes that its signature states.

    Its *slow path* is a Python function that gets each call whose arrays do not fit exactly. That function converts
    them, finds another instance for their shapes, or raises an error.
    """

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
        """The keywords that `compile` takes and `interpret` does not, with their values. None for the interpreter."""

    def __call__(
        self, file: ModelFile, options: ImportOptions, slow_path: Callable[..., Any], together: bool
    ) -> Instance:
        """Makes an instance.

        With `together`, it must take a batch of any size. Without, it may take only small batches, if running their
        samples one by one is faster.
        """


class Recipe(NamedTuple):
    """All that is needed to make a model again: for new shapes, or from a pickle."""

    file: ModelFile
    options: ImportOptions
    backend: Backend
