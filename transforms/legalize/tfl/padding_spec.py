from qfuse.dialects.tfl.ops_spec import SPEC as tfl
from qfuse.tools.tblgen.rules import Rule, Rules, _, variables
from qfuse.tools.tblgen.source import Module

padding = Module("qfuse.transforms.legalize.tfl.padding")
dilation = Module("qfuse.transforms.legalize.tfl.dilation")
op, x, pad, spread, gather = variables("op x pad spread gather")
PAD, FITS = tfl.pad(input=x, fill=None)[pad], padding.is_image_padding(pad)
MERGED = op(input=x, explicit_padding=padding.merged(op, pad))
SPREAD = tfl.space_to_batch_nd()[spread]

SPEC = Rules(
    "What only pads an image, or spreads it over the batch for a dilation, becomes part of its convolution.",
    [
        Rule("convolution", match=tfl.conv_2d(PAD, _, _)[op], when=FITS, to=MERGED),
        Rule("depthwise", match=tfl.depthwise_conv_2d(PAD, _, _)[op], when=FITS, to=MERGED),
        *(
            Rule(
                f"dilated_{name}_{rank}",
                match=tfl.batch_to_space_nd(middle, _, _)[gather],
                when=dilation.is_dilation(spread, op, gather),
                to=dilation.dilate(spread, op, gather),
            )
            for name, convolve in (("convolution", tfl.conv_2d), ("depthwise", tfl.depthwise_conv_2d))
            for rank, middle in (
                ("2d", convolve(SPREAD, _, _)[op]),
                ("1d", tfl.reshape(convolve(tfl.reshape(SPREAD, _), _, _)[op], _)),
            )
        ),
    ],
)
