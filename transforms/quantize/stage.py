"""The passes that take a program out of the quant dialect."""

from qfuse.transforms.common.passes_gen import Cse, Inline, SymbolDce
from qfuse.transforms.quantize.passes_gen import XlaHloCpuFusion, XlaHloMaterializeQuant, XlaHloPropagateQuant

FUSION = (Inline(), SymbolDce(), Cse(), XlaHloCpuFusion())
PASSES = (*FUSION, XlaHloPropagateQuant(), XlaHloMaterializeQuant())
