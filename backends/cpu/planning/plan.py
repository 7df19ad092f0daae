"""How one kernel runs. A plan is stored in the kernel's `plan` attribute, where reports read it and tests force it."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

from qfuse import ir
from qfuse.dialects.kernel import ops_gen as kernel


@dataclass(frozen=True)
class Plan:
    generator: Literal["amx", "blockwise", "contraction", "winograd", "float_winograd", "depthwise", "general"] = (
        "general"
    )
    # The name of the target's dot product.
    dot: str = ""
    # The register tile: rows and columns of pixels, and blocks of channels. No rows means that it is yet to be chosen.
    rows: int = 0
    columns: int = 1
    blocks: int = 1
    # Whether the last block is computed in pieces, with several pixels in a vector.
    pieces: bool = False
    # If not 0: how many taps of a window's row take each load of activations, one for each of as many outputs.
    slides: int = 0
    # Whether a tile's inputs are first copied side by side, for all its channels to read.
    gathers: bool = False
    # Whether the loop over channels lies outside those over pixels.
    channels_outer: bool = True
    # For Winograd's method: the side of a tile of outputs.
    winograd: int = 0
    # If not 0: how many pixels, or tiles of Winograd's, go through all the channels before the next ones start.
    strip: int = 0
    # Whether threads that share the kernel divide its channels, and not its pixels.
    shares_channels: bool = False
    # If not 0: from so many pixels on they divide those after all, if the kernel runs in strips. Each call decides.
    shares_pixels_from: int = 0

    @staticmethod
    def of(op: kernel.FusedOp) -> "Plan":
        values: dict[str, Any] = (
            {name: getattr(value, "value", None) for name, value in op.plan.entries} if op.plan else {}
        )
        if unknown := values.keys() - {field.name for field in fields(Plan)}:
            raise op.error(f"has a plan with unknown entries: {', '.join(sorted(unknown))}")
        flags = values.keys() & {field.name for field in fields(Plan) if field.type is bool}
        values.update((name, bool(values[name])) for name in flags)
        return Plan(**values)

    def __str__(self) -> str:
        tile = (
            f"{self.rows}x{self.columns}x{self.blocks}{'p' * self.pieces}{'s' * bool(self.slides)}{'g' * self.gathers}"
        )
        return f"{self.generator}{self.winograd or ''} {self.dot} {tile}" if self.dot else self.generator

    def attach(self, op: kernel.FusedOp) -> None:
        op.plan = ir.Dictionary.of({name: _attribute(value) for name, value in asdict(self).items()})


def _attribute(value: str | int) -> ir.Attribute:
    if isinstance(value, str):
        return ir.StringAttr(value)
    return ir.IntegerAttr(int(value), ir.I1 if isinstance(value, bool) else ir.I64)
