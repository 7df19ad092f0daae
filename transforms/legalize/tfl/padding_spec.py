from collections.abc import Iterator

from qfuse.dialects.tfl.ops_spec import SPEC as tfl
from qfuse.tools.tblgen.ops import Op
from qfuse.tools.tblgen.rules import OpPattern, Rule, Rules, _, variables
from qfuse.tools.tblgen.source import Module

padding, dilation = (Module(f"qfuse.transforms.legalize.tfl.{name}") for name in ("padding", "dilation"))
op, x, pad, spread, gather = variables("op x pad spread gather")
DILATED = dict(
    dilation_h_factor=dilation.factor(spread, op, 0),
    dilation_w_factor=dilation.factor(spread, op, 1),
    explicit_padding=dilation.padding(spread, op, gather),
    type=dilation.image_type(op, gather.output),
)


def reshape(value: object, type: object) -> OpPattern:
    return tfl.reshape(value, dilation.shape_operand(type), type=type)


def rules(name: str, convolve: Op) -> Iterator[Rule]:
    yield Rule(
        f"padded_{name}",
        match=convolve(tfl.pad(input=x, fill=None)[pad], _, _)[op],
        when=padding.is_image_padding(pad),
        to=op(input=x, explicit_padding=padding.merged(op, pad)),
    )
    batches, is_dilation = tfl.space_to_batch_nd(input=x)[spread], dilation.is_dilation(spread, op, gather)
    yield Rule(
        f"dilated_{name}",
        match=tfl.batch_to_space_nd(convolve(batches, _, _)[op], _, _)[gather],
        when=is_dilation,
        to=op(input=x, **DILATED),
    )
    yield Rule(
        f"dilated_{name}_of_sequence",
        match=tfl.batch_to_space_nd(tfl.reshape(convolve(tfl.reshape(batches, _), _, _)[op], _), _, _)[gather],
        when=is_dilation,
        to=reshape(op(input=reshape(x, dilation.image_type(op, x)), **DILATED), gather.output.type),
    )


SPEC = Rules(
    "What only pads an image, or spreads it over the batch for a dilation, becomes part of its convolution.",
    [*rules("convolution", tfl.conv_2d), *rules("depthwise", tfl.depthwise_conv_2d)],
)
