"""Shows how a fake-quantized graph is divided into kernels."""

import os

from qfuse import ir
from qfuse.api.loading import ModelFile, Source, import_options
from qfuse.dialects.quant import ops_gen as quant
from qfuse.transforms.quantize.stage import FUSION


def fused_regions(graph: Source, config: str | os.PathLike[str] | bytes | None = None) -> str:
    """The text of each `quant.region` after kernel fusion."""
    module = ModelFile.read(graph).load(import_options(config=config))
    ir.PassManager(FUSION).run(module)
    return "".join(str(op) for op in module.walk() if isinstance(op, quant.RegionOp))
