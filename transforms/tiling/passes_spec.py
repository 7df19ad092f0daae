from qfuse.tools.tblgen.passes import Option, Pass, Passes
from qfuse.tools.tblgen.source import Module

entries, lowering = Module("qfuse.transforms.tiling.entries"), Module("qfuse.transforms.tiling.lowering")
TILE_SIZES = {"tile-sizes": Option((), "A size for each loop. 0, or no size, leaves the loop whole.")}
MARKED = "Tile the ops marked with `__internal_linalg_transform__` into {}, and fuse the producers that the mark names."

SPEC = Passes(
    "Passes that tile and fuse structured ops, and lower what tiling leaves.",
    [
        Pass(
            "tile-bands",
            "Tile each op that has `qfuse.band`, and fuse the ops marked `qfuse.in_band` that feed it.",
            Module("qfuse.transforms.tiling.bands").tile_bands,
        ),
        Pass(
            "linalg-tile",
            "Tile every linalg op, along those loops where that is safe.",
            entries.tile_all,
            options=TILE_SIZES | {"loop-type": Option("for", "The kind of loop: for, parallel or forall.")},
        ),
        Pass("test-linalg-fusion-transform-patterns", MARKED.format("scf.parallel"), entries.fuse_into_parallel),
        Pass("test-linalg-tensor-fusion-transform-patterns", MARKED.format("scf.for"), entries.fuse_into_for),
        Pass("test-linalg-tiled-loop-fusion-transform-patterns", MARKED.format("scf.forall"), entries.fuse_into_forall),
        Pass(
            "test-linalg-greedy-fusion",
            "Fuse producers into the loops that already take slices of their results.",
            Module("qfuse.transforms.tiling.greedy").fuse_greedily,
        ),
        Pass(
            "test-linalg-tile-and-fuse",
            "Tile a function's last linalg op, and fuse the sequence that leads to it.",
            entries.fuse_sequence,
            options=TILE_SIZES,
        ),
        Pass(
            "resolve-shaped-type-result-dims",
            "Compute the sizes of results from operands, so that no op is kept for its shape alone.",
            lowering.resolve_dims,
            anchor="any",
        ),
        Pass(
            "linalg-generalize-named-ops",
            "Turn each named linalg op into a generic.",
            lowering.generalize_named_ops,
            anchor="any",
        ),
        Pass(
            "lower-affine",
            "Turn affine.apply, affine.min and affine.max into arith ops.",
            lowering.lower_affine,
            anchor="any",
        ),
    ],
)
