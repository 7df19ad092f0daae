from qfuse.dialects.tfl.ops_spec import SPEC as tfl
from qfuse.tools.tblgen.rules import Rule, Rules, _, variables
from qfuse.tools.tblgen.source import Module

padding = Module("qfuse.transforms.legalize.tfl.padding")
op, pad = variables("op pad")
PAD, FITS, MERGED = tfl.pad()[pad], padding.is_image_padding(pad), padding.merge(op, pad)

SPEC = Rules(
    "A PAD of the height and the width becomes part of the convolution that follows it.",
    [
        Rule("convolution", match=tfl.conv_2d(PAD, _, _)[op], when=FITS, to=MERGED),
        Rule("depthwise", match=tfl.depthwise_conv_2d(PAD, _, _)[op], when=FITS, to=MERGED),
    ],
)
