"""The attributes of `quant.region`. They are not properties, so that they print after the body."""

from collections.abc import Iterable
from typing import Literal

from qfuse import ir

Side = Literal["input_specs", "output_specs"]
KERNEL = "logical_kernel"
# On an op that reads quantized values as floats: the reason, for reports.
WHY_FLOAT = "qfuse.why_float"


def specs_of(region: ir.Operation, side: Side) -> list[ir.Type]:
    specs = region.attributes.get(side)
    if not isinstance(specs, ir.ArrayAttr) or not all(isinstance(spec, ir.Type) for spec in specs.items):
        raise region.error(f"requires attribute '{side}', a list of types")
    return [spec for spec in specs.items if isinstance(spec, ir.Type)]


def set_specs(region: ir.Operation, side: Side, specs: Iterable[ir.Type]) -> None:
    region.attributes[side] = ir.ArrayAttr(tuple(specs))
