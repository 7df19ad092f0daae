from qfuse.tools.tblgen.passes import Option, Pass, Passes
from qfuse.tools.tblgen.source import Module

TARGET = {"target": Option("portable", "The name of a target, such as avx512vnni, avx2 or portable.")}
THREADS = {"threads": Option(1, "How many threads run the model.")}
OPTIMIZE = {"optimize": Option("speed", "speed or memory.")}

SPEC = Passes(
    "Passes that decide how kernels run on a CPU.",
    [
        Pass(
            "cpu-spread-channels",
            "Give each channel of a float product that has only a few of them several lanes of a vector.",
            Module("qfuse.backends.cpu.scheduling.few_channels").spread_few_channels,
            options=TARGET,
        ),
        Pass(
            "cpu-lay-out",
            "Choose each kernel's generator and dot product, and store tensors in the form that those read best.",
            Module("qfuse.backends.cpu.scheduling.layout").lay_out,
            options=TARGET | OPTIMIZE,
        ),
        Pass(
            "cpu-plan-bands",
            "Mark the chains of kernels that should run together over bands of rows.",
            Module("qfuse.backends.cpu.scheduling.bands").plan_bands,
            options=TARGET | THREADS | OPTIMIZE,
        ),
        Pass(
            "cpu-note-extremes",
            "Have a kernel on buffers find the least and the greatest float that it writes, where others would read "
            "them all again for that.",
            Module("qfuse.backends.cpu.scheduling.extremes").note_extremes,
            options=TARGET,
        ),
        Pass(
            "cpu-share-kernels",
            "Put each large kernel on buffers into a parallel loop, in which each thread computes a share of it.",
            Module("qfuse.backends.cpu.scheduling.shares").share_kernels,
            options=TARGET | THREADS,
        ),
        Pass(
            "cpu-plan-tiles",
            "Choose each kernel's register tile and loop order with a cost model.",
            Module("qfuse.backends.cpu.scheduling.tiles").plan_tiles,
            options=TARGET | OPTIMIZE,
        ),
    ],
)
