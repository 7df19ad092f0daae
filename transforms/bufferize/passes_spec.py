from qfuse.tools.tblgen.passes import Option, Pass, Passes
from qfuse.tools.tblgen.source import Module

descriptors, values = (Module(f"qfuse.transforms.bufferize.{name}") for name in ("descriptors", "values"))

SPEC = Passes(
    "Passes that give tensors their memory.",
    [
        Pass(
            "transform-unranked-hlo",
            "Run each elementwise mhlo op of unknown rank on a vector, and give the result its shape back.",
            descriptors.flatten_unranked,
        ),
        Pass("test-shape-to-descriptors", "Lower shape ops to tensor, scf and arith ops.", descriptors.lower_shapes),
        Pass(
            "test-bufferize",
            "Turn every tensor into a buffer on the heap, in signatures too, and mhlo into lmhlo.",
            Module("qfuse.transforms.bufferize.functions").bufferize_functions,
            anchor="builtin.module",
        ),
        Pass(
            "buffer-placement",
            "Free each buffer that its function does not return, just after its last use.",
            Module("qfuse.transforms.bufferize.frees").place_frees,
            anchor="builtin.module",
        ),
        Pass("lmhlo-to-tensors", "Turn each lmhlo op into reads, an mhlo op and writes.", values.lmhlo_to_tensors),
        Pass(
            "linalg-buffers-to-tensors",
            "Turn each linalg op on buffers, and each memref.copy, into reads, the op on tensors and writes.",
            values.linalg_to_tensors,
        ),
        Pass(
            "resolve-buffer-layouts",
            "Give every view static strides, taking arguments to be contiguous, and every allocation a static bound.",
            Module("qfuse.transforms.bufferize.layouts").resolve_layouts,
        ),
        Pass(
            "expand-tensor-ops",
            "Spell arith on tensors, tensor.generate, tensor.reshape, varying pads and strided reads in simpler ops.",
            Module("qfuse.transforms.bufferize.expansions").expand_tensor_ops,
        ),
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
