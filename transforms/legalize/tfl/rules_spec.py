from qfuse.dialects.tfl.ops_spec import SPEC as tfl
from qfuse.dialects.tosa.ops_spec import SPEC as tosa
from qfuse.tools.tblgen.rules import Rule, Rules, variables
from qfuse.tools.tblgen.source import Module

PACKAGE = "qfuse.transforms.legalize.tfl"
steps, layers, reductions = (Module(f"{PACKAGE}.{name}") for name in ("steps", "layers", "reductions"))
op, value = variables("op value")

SPEC = Rules(
    "The lowering of each tfl op.",
    [
        Rule("constant", match=tfl.pseudo_const(value=value), to=tosa.const(values=value)),
        Rule("reshape", match=tfl.reshape()[op], to=steps.reshape(op.input, op.output.shape)),
        Rule("convolution", match=tfl.conv_2d()[op], to=steps.activate(op, layers.convolve(op))),
        Rule("depthwise", match=tfl.depthwise_conv_2d()[op], to=steps.activate(op, layers.convolve(op))),
        Rule("dense", match=tfl.fully_connected()[op], to=layers.fully_connected(op)),
        Rule("add", match=tfl.add()[op], to=steps.activate(op, layers.add(op))),
        Rule("average_pool", match=tfl.average_pool_2d()[op], to=steps.activate(op, reductions.average_pool(op))),
        Rule("max_pool", match=tfl.max_pool_2d()[op], to=steps.activate(op, reductions.max_pool(op))),
        Rule("mean", match=tfl.mean()[op], to=reductions.mean(op)),
        Rule("softmax", match=tfl.softmax()[op], to=reductions.softmax(op)),
    ],
)
