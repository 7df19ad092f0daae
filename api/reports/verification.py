"""Checks compiled code against the interpreter, or against tensors that another runtime recorded."""

import bisect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from qfuse import ir
from qfuse.api.loading import ModelFile, entry_function
from qfuse.api.pipeline import Goal, has_marks, spell_out
from qfuse.api.reports.build import Build, Runner
from qfuse.api.reports.differences import changed_classes, difference, distance
from qfuse.api.reports.layers import Layer, Recorder, Sample, SourceModel
from qfuse.api.reports.lockstep import Lockstep
from qfuse.backends.cpu.runtime.executable import fail_out_of_range
from qfuse.backends.cpu.runtime.machine import Machine
from qfuse.frontends.options import ImportOptions

# Wraps the samples, to show how far the work is.
Progress = Callable[[Sequence[Sample]], Iterable[Sample]]


@dataclass
class Verdict:
    # What was compared, as in "12 kernels".
    checked: str
    # The first layer that differs, and how.
    layer: str | None = None
    detail: str = ""
    # For each output that differs: how, the first time that it does.
    outputs: dict[str, str] = field(default_factory=dict)
    # For each output of a model with marks: its greatest distance from the float definition. That is no fault.
    from_float: dict[str, float] = field(default_factory=dict)
    changed_classes: int = 0
    classes: int = 0

    @property
    def agrees(self) -> bool:
        return self.layer is None and not self.outputs

    def compare_output(self, name: str, actual: ir.Array, expected: ir.Array) -> None:
        if found := difference(actual, expected):
            self.outputs.setdefault(name, found)
        changed, rows = changed_classes(actual, expected)
        self.changed_classes += changed
        self.classes += rows


class _Compiled:
    """The plain build. A call gives the outputs, and then the inputs that are updated in place."""

    def __init__(self, source: SourceModel, machine: Machine, goal: Goal) -> None:
        self.build = Build(source, machine, goal)
        self._runner = Runner(self.build.function, self.build.program(), machine)

    def __call__(self, sample: Sample) -> list[ir.Array]:
        signature, buffers = self.build.source.signature, self._runner.buffers
        self._runner.feed(signature.check([np.array(array) for array in sample]))
        if not self._runner.run():
            fail_out_of_range()
        results = [*buffers[len(sample) : -1], *(buffers[position] for position in signature.written)]
        return [array.copy() for array in results]


def against_interpreter(
    source: SourceModel, machine: Machine, goal: Goal, samples: Sequence[Sample], progress: Progress = iter
) -> Verdict:
    """Each kernel must do what its IR says, and the outputs must be those of the model's own ops."""
    as_written = Recorder(source) if has_marks(source.module) else None
    source = SourceModel(spell_out(source.module.clone())) if as_written else source
    compiled, interpreted, signature = _Compiled(source, machine, goal), Recorder(source), source.signature
    build, lockstep = compiled.build, Lockstep(compiled.build)
    names = [spec.name for spec in (*signature.outputs, *(signature.inputs[index] for index in signature.written))]
    verdict, first_wrong = Verdict(f"{len(build.kernels)} kernels"), None
    for index, sample in enumerate(progress(samples)):
        outputs = compiled(sample)
        for name, actual, expected in zip(names, outputs, interpreted(sample), strict=True):
            verdict.compare_output(name, actual, expected)
        for name, actual, expected in zip(names, outputs, as_written(sample), strict=True) if as_written else ():
            verdict.from_float[name] = max(verdict.from_float.get(name, 0), distance(actual, expected))
        if verdict.outputs and first_wrong is None:
            first_wrong = index
        if verdict.layer is None and (fault := lockstep.first_fault(sample)):
            verdict.layer = " + ".join(build.origin(build.kernels[fault.kernel]).layers)
            verdict.detail = f"in kernel {fault.kernel}, on sample {index}: {fault.difference}"
    if verdict.layer is None and first_wrong is not None:
        history = samples[0 if signature.stateful else first_wrong : first_wrong + 1]
        if layer := _first_wrong_layer(source, machine, goal, history):
            verdict.layer, culprit = str(layer), _first_wrong_pass(source.cut_after(layer), machine, goal, history)
            verdict.detail = (
                f"on sample {first_wrong}: every kernel does what its IR says, but {culprit} changed the result"
            )
    return verdict


def _first_wrong_layer(source: SourceModel, machine: Machine, goal: Goal, samples: Sequence[Sample]) -> Layer | None:
    """Finds where a pass went wrong, by compiling the model up to one layer or another."""
    interpreted, layers = Recorder(source), list(source.layers.values())
    for sample in samples:
        interpreted(sample)

    def is_wrong(layer: Layer) -> bool:
        *_, outputs = map(_Compiled(source.cut_after(layer), machine, goal), samples)
        return difference(outputs[0], interpreted.values[layer]) is not None

    position = bisect.bisect_left(layers, True, key=is_wrong)
    return layers[position] if position < len(layers) else None


def _first_wrong_pass(source: SourceModel, machine: Machine, goal: Goal, samples: Sequence[Sample]) -> str:
    """Names the first pass that changes the result. It cannot tell apart the passes on buffers."""
    *_, (expected, *_) = map(Recorder(source), samples)
    wrong: list[str] = []

    def check(finished: ir.Pass, module: ir.Operation) -> None:
        if not wrong and entry_function(module).function_type.results:
            *_, (actual, *_) = map(Recorder(SourceModel(module.clone())), samples)
            if difference(actual, expected):
                wrong.append(f"-{finished.FLAG}")

    Build(source, machine, goal, check)
    return wrong[0] if wrong else "a pass on buffers"


def against_recording(
    file: ModelFile,
    options: ImportOptions,
    machine: Machine,
    goal: Goal,
    samples: Sequence[Sample],
    recorded: Mapping[str, ir.Array],
    progress: Progress = iter,
) -> Verdict:
    """Outputs come from the plain build. Inner tensors come from a second one, which keeps them."""
    plain = SourceModel.load(file, options, samples[0])
    outputs = [spec.name for spec in plain.signature.outputs]
    inner = tuple(name for name in recorded if name not in outputs)
    sources = [plain, *([SourceModel.load(file, replace(options, outputs=inner), samples[0])] if inner else [])]
    models = [_Compiled(source, machine, goal) for source in sources]
    calls = [[model(sample) for model in models] for sample in progress(samples)]

    verdict, wrong = Verdict(f"{len(recorded)} recorded tensors"), []
    for which, (source, names) in enumerate(zip(sources, (outputs, inner), strict=False)):
        for position, name in enumerate(names):
            if name not in recorded:
                continue
            actual, expected = np.stack([call[which][position] for call in calls]), recorded[name]
            # A recording may stack its samples in either way, or hold one alone.
            if expected.size == actual.size and expected.squeeze().shape == actual.squeeze().shape:
                actual = actual.reshape(expected.shape)
            if source is plain:
                verdict.compare_output(name, actual, expected)
            if found := difference(actual, expected):
                wrong.append((*_producer(source, position, plain), f"in the tensor {name!r}: {found}"))
    if wrong:
        _, verdict.layer, verdict.detail = min(wrong)
    return verdict


def _producer(source: SourceModel, output: int, whole: SourceModel) -> tuple[int, str]:
    """The position in the whole model of the layer that gives an output, and its name."""
    op = source.function.body.block.terminator.operands[output].owner
    if not isinstance(op, ir.Operation) or op.has(ir.Trait.CONSTANT):
        return -1, "an input or a constant"
    places = [*whole.layers, *source.layers, op.location]
    return places.index(op.location), str(Layer(op))
