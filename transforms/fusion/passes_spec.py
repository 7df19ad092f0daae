from qfuse.tools.tblgen.passes import Pass, Passes
from qfuse.tools.tblgen.source import Module

SPEC = Passes(
    "Passes that fuse loop nests.",
    [
        Pass(
            "linalg-fuse-elementwise-ops",
            "Merge each elementwise linalg.generic into its only user, and inline constant operands that are splats.",
            Module("qfuse.transforms.fusion.elementwise").fuse_elementwise_ops,
        ),
        Pass(
            "linalg-sink-reshapes",
            "Move a reshape that separates a reduction from its elementwise consumer to after it, and past pads.",
            Module("qfuse.transforms.fusion.reshapes").sink_reshapes,
        ),
        Pass(
            "linalg-shrink-diagonals",
            "Compute a table of two free lengths as one line, if only the distance between its two positions matters.",
            Module("qfuse.transforms.fusion.diagonals").shrink_diagonals,
        ),
        Pass(
            "linalg-fold-copies",
            "Let a reduction read the source of a copy, or of a function of one tensor, where that is no slower.",
            Module("qfuse.transforms.fusion.copies").fold_copies,
        ),
        Pass(
            "linalg-lower-irregular-ops",
            "Split each linalg.generic that cannot be one kernel by its results, or else turn it into scalar loops.",
            Module("qfuse.transforms.fusion.irregular").lower_irregular_ops,
        ),
        Pass(
            "form-kernels",
            "Turn each linalg.generic into a kernel.fused; a reduction takes its initial value and its consumer along.",
            Module("qfuse.transforms.fusion.kernels").form_kernels,
        ),
        Pass(
            "narrow-sums",
            "Take a kernel's sum of products in 48 or 64 bits as one or several in 32, where its weights allow.",
            Module("qfuse.transforms.fusion.wide_sums").narrow_sums,
        ),
        Pass(
            "split-zero-points",
            "Apply the zero point of many 8-bit weights after their sum, if it would make them overflow a byte.",
            Module("qfuse.transforms.fusion.zero_points").split_zero_points,
        ),
    ],
)
