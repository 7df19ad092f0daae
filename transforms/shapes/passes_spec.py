from qfuse.tools.tblgen.passes import Option, Pass, Passes
from qfuse.tools.tblgen.source import Module

SPEC = Passes(
    "Passes on the sizes of tensors.",
    [
        Pass(
            "tile-samples",
            "Make a function with a free batch one of a single sample, if samples are independent and that pays.",
            Module("qfuse.transforms.shapes.samples").tile_samples,
            options={"few": Option(False, "If it does not pay, do it all the same, for batches of up to two samples.")},
        ),
        Pass(
            "specialize-shapes",
            "Fix the shapes of a function's arguments, and make static every size that follows from them.",
            Module("qfuse.transforms.shapes.specialize").specialize_from_text,
            options={"shapes": Option((), "One such as 2x49x10 for each argument. By default, free sizes are 1.", str)},
        ),
    ],
)
