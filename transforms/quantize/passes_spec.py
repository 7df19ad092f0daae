from qfuse.tools.tblgen.passes import Pass, Passes
from qfuse.tools.tblgen.source import Module

PACKAGE = "qfuse.transforms.quantize"

SPEC = Passes(
    "Passes that turn float kernels between quantization marks into integer arithmetic.",
    [
        Pass(
            "xla-hlo-cpu-fusion",
            "Wrap each kernel in a quant.region, with the specs that the marks around it give.",
            Module(f"{PACKAGE}.fusion").fuse_kernels,
        ),
        Pass(
            "xla-hlo-propagate-quant",
            "Carry specs through the kernels that only move or pick values, and give weights and biases theirs.",
            Module(f"{PACKAGE}.propagation").propagate_specs,
        ),
        Pass(
            "xla-hlo-materialize-quant",
            "Quantize weights and biases, and lower regions and marks to mhlo on quantized types.",
            Module(f"{PACKAGE}.materialization").materialize,
        ),
    ],
)
