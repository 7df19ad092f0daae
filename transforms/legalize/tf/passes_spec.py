from qfuse.tools.tblgen.passes import Option, Pass, Passes
from qfuse.tools.tblgen.source import Module

qints, conversion = (Module(f"qfuse.transforms.legalize.tf.{name}") for name in ("qints", "conversion"))

SPEC = Passes(
    "Passes that lower the tf dialect.",
    [
        Pass(
            "convert-tf-quant-types",
            "Replace qints by plain integers, except at the tf.Uniform ops, which get a cast on each side.",
            qints.convert_qints,
            anchor="builtin.module",
        ),
        Pass(
            "quant-convert-tf-quant-ops-to-mhlo",
            "Lower the tf.Uniform ops to mhlo on quantized types.",
            conversion.lower_uniform_ops,
        ),
        Pass(
            "xla-legalize-tf",
            "Lower the other tf ops to mhlo.",
            conversion.lower_plain_ops,
            options={"legalize-chlo": Option(True, "Make a broadcasting op on operands of one shape a plain mhlo op.")},
        ),
    ],
)
