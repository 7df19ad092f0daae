"""The passes that take a program out of the HLO dialects."""

from qfuse.transforms.common.passes_gen import Inline, SymbolDce
from qfuse.transforms.legalize.hlo import passes_gen as hlo

PASSES = (
    hlo.StablehloLegalizeToHlo(),
    Inline(),
    SymbolDce(),
    hlo.HloRefineShapes(),
    hlo.HloLegalizeQuantToInt(),
    hlo.HloPropagateLayouts(),
    hlo.HloLegalizeToLinalg(),
)
