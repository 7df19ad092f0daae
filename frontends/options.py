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
    # One shape for each input, in place of the model's own. Without them, free sizes are taken as 1.
    input_shapes: tuple[tuple[int, ...], ...] | None = None
    # With `input_shapes`, asks for a function that takes any length up to this one, or up to the model's own limit.
    capacity: int | None = None
    # What messages call the config.
    config_name: str = field(default="<config>", repr=False, compare=False)
