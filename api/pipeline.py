"""The passes that take a model from its source dialect to kernels on one arena."""

import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Literal

from qfuse import ir
from qfuse.api.loading import entry_function
from qfuse.backends.cpu.passes_gen import (
    CpuLayOut,
    CpuNoteExtremes,
    CpuPlanBands,
    CpuPlanTiles,
    CpuShareKernels,
    CpuSpreadChannels,
)
from qfuse.backends.cpu.targets import Target
from qfuse.dialects.quant.grid import is_fake_quant
from qfuse.ir import limits
from qfuse.transforms.bufferize.passes_gen import (
    AssignArena,
    BufferizeKernels,
    ExpandTensorOps,
    LinalgBuffersToTensors,
    ResolveBufferLayouts,
)
from qfuse.transforms.common.passes_gen import Canonicalize, Inline, SymbolDce
from qfuse.transforms.fusion.passes_gen import (
    FormKernels,
    LinalgFoldCopies,
    LinalgFuseElementwiseOps,
    LinalgLowerIrregularOps,
    LinalgShrinkDiagonals,
    LinalgSinkReshapes,
    NarrowSums,
    SplitZeroPoints,
)
from qfuse.transforms.math.passes_gen import MathExpand
from qfuse.transforms.rescale.epilogue.passes_gen import SimplifyEpilogues
from qfuse.transforms.shapes.passes_gen import TileSamples
from qfuse.transforms.tiling.passes_gen import LinalgGeneralizeNamedOps, LowerAffine, TileBands

MOST_THREADS = 256

# From the highest level down: the dialects or ops that call for a stage, and the package that holds its passes.
_LEGALIZATION = (
    ({"tf"}, "legalize.tf"),
    ({"quant", "mhlo.custom_call"}, "quantize"),
    ({"lmhlo"}, "bufferize"),
    ({"tfl"}, "legalize.tfl"),
    ({"mhlo", "stablehlo", "chlo"}, "legalize.hlo"),
    ({"tosa"}, "legalize.tosa"),
)


@dataclass(frozen=True)
class Goal:
    """What the code should be good at. No result depends on it."""

    threads: int = 1
    optimize: Literal["speed", "memory"] = "speed"
    # Whether the code may refuse large batches, if that makes it faster for small ones.
    few_samples: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.threads, int) or not 1 <= self.threads <= MOST_THREADS:
            raise ir.Error(f"expected from 1 to {MOST_THREADS} threads, but got {self.threads!r}")
        if self.optimize not in ("speed", "memory"):
            raise ir.Error(f"expected to optimize 'speed' or 'memory', but got {self.optimize!r}")


# From linalg on. After these and `MathExpand`, no pass changes a bit, except by the order of a float sum.
_EXPANSION = (
    LinalgBuffersToTensors(),
    ExpandTensorOps(),
    ResolveBufferLayouts(),
    LinalgGeneralizeNamedOps(),
    LinalgLowerIrregularOps(),
    LowerAffine(),
)


def lowering(target: Target, goal: Goal) -> list[ir.Pass]:
    """From linalg on."""
    return [
        *_EXPANSION,
        MathExpand(fma=target.has_fma),
        TileSamples(few=goal.few_samples),
        Canonicalize(),
        LinalgFuseElementwiseOps(),
        LinalgSinkReshapes(),
        LinalgShrinkDiagonals(),
        LinalgFuseElementwiseOps(),
        LinalgFoldCopies(),
        FormKernels(),
        NarrowSums(),
        SplitZeroPoints(),
        CpuSpreadChannels(target=target.name),
        SimplifyEpilogues(
            float_scale=target.float_scale, integer_scale=target.integer_scale, float64=not target.embedded
        ),
        CpuLayOut(target=target.name, optimize=goal.optimize),
        CpuPlanBands(target=target.name, threads=goal.threads, optimize=goal.optimize),
        TileBands(),
        LowerAffine(),
        BufferizeKernels(),
        CpuNoteExtremes(target=target.name),
        CpuShareKernels(target=target.name, threads=goal.threads),
        CpuPlanTiles(target=target.name, optimize=goal.optimize),
        AssignArena(threads=goal.threads, slack=target.slack),
    ]


def _legalization(module: ir.Operation, but: str = "") -> Iterator[ir.Pass]:
    """Each must have run before the next is asked for, since the dialects in the module decide what comes next."""
    yield from (Inline(), SymbolDce())
    for names, package in _LEGALIZATION:
        if package != but and any(op.name in names or op.name.partition(".")[0] in names for op in module.walk()):
            yield from importlib.import_module(f"qfuse.transforms.{package}.stage").PASSES


def has_marks(module: ir.Operation) -> bool:
    """Whether the model states float layers between marks of quantization, and leaves their integers to us."""
    return any(op.name.startswith("quant.") or is_fake_quant(op) for op in module.walk())


def spell_out(module: ir.Operation) -> ir.Operation:
    """Lowers the module in place, just so far that the interpreter rounds as code for any target does."""
    for current in chain(_legalization(module), _EXPANSION, [MathExpand()]):
        ir.PassManager([current], verify_each=False).run(module)
    return module


def raise_to_hlo(module: ir.Operation) -> None:
    """Leaves only HLO in the module. What is HLO already stays, and all else goes by way of linalg."""
    from qfuse.transforms.legalize.linalg.passes_gen import LinalgRaiseToHlo

    for current in chain(_legalization(module, but="legalize.hlo"), _EXPANSION, [LinalgRaiseToHlo()]):
        ir.PassManager([current], verify_each=False).run(module)


def lower(
    module: ir.Operation, target: Target, goal: Goal, observe: Callable[[ir.Pass, ir.Operation], None] | None = None
) -> None:
    """An observer sees the module, verified, after each pass. Without one, only the last result is verified."""
    for current in chain(_legalization(module), lowering(target, goal)):
        ir.PassManager([current], verify_each=bool(observe), observers=[observe] if observe else []).run(module)
    ir.verify_after("lowering", module)
    _check_constants(module)


def _check_constants(module: ir.Operation) -> None:
    """Emission writes out each element of a constant that a kernel reads."""
    arrays = [array for op in module.walk() for value in op.results if (array := value.constant) is not None]
    if (widened := sum(array.nbytes - ir.compact(array).nbytes for array in arrays)) > limits.WIDENED_BYTES:
        message = f"constants that only repeat would take {widened} bytes, over the limit of 512 MiB"
        raise ir.Error(message, entry_function(module).location)
