from qfuse.tools.tblgen.passes import Option, Pass, Passes
from qfuse.tools.tblgen.source import Module

SPEC = Passes(
    "Passes that give tensors their memory.",
    [
        Pass(
            "bufferize-kernels",
            "Turn a function of kernels on tensors into one on buffers, which takes its results as arguments.",
            Module("qfuse.transforms.bufferize.kernels").bufferize_kernels,
        ),
        Pass(
            "assign-arena",
            "Place the state and every allocation at a fixed offset in one buffer, which becomes the last argument.",
            Module("qfuse.transforms.bufferize.arena").assign_arena,
            options={
                "threads": Option(1, "How many threads need scratch of their own in a parallel loop."),
                "slack": Option(0, "Bytes after the last buffer that vector loads may read."),
            },
        ),
    ],
)
