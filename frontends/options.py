"""What a caller can ask of a frontend."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class ImportOptions:
    """The keywords of `qfuse.compile` that choose what is read from a model."""

    entry: str | None = None
    outputs: tuple[str, ...] | None = None
    reference: Literal["litert", "tflm"] = "litert"
    config: bytes | None = None
    # One shape for each input, in place of the model's own.
    input_shapes: tuple[tuple[int, ...], ...] | None = None
    # Whether the function may have free sizes. Those that it may not have are as small as the model allows.
    free_sizes: bool = False
    # Bounds on the free sizes, by name. With them, none may be fixed.
    max_sizes: tuple[tuple[str, int], ...] | None = None
    # Sizes that are fixed all the same, by name, and their values if those are given.
    fixed_sizes: tuple[tuple[str, int | None], ...] = ()
    # Inputs that are state, each with the output that is its next value.
    state: tuple[tuple[str, str], ...] = ()
    # Whether the first stage will do, of a model that runs in several.
    first_stage: bool = False
    # What earlier stages have computed, by name: None for a tensor, or else its numbers, with None for a free size.
    given: tuple[tuple[str, tuple[float | None, ...] | None], ...] = ()
    # What messages call the config.
    config_name: str = field(default="<config>", repr=False, compare=False)
