"""What is measured on samples: the statistics of each site, the error of a model, and each site's part in it."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.api.model import Model
from qfuse.api.quantizer import choice, programs
from qfuse.api.quantizer.network import Network, Site
from qfuse.api.quantizer.samples import Sample, setting_aside
from qfuse.api.quantizer.schemes import Schemes
from qfuse.api.quantizer.source import Source
from qfuse.api.quantizer.statistics import Statistics
from qfuse.api.quantizer.weights import BLOCK

# Trials take about this many multiplications in all, if the samples that are set aside have as many.
_TRIAL_WORK = 1e12
# A site that did no harm in a few trials may still do some.
_LEAST_HARM = 1e-6

Outputs = Sequence[ir.Array]


class Calibration:
    """`statistics` are of all samples but those in `aside`. `show` is told what is going on."""

    def __init__(
        self, source: Source, network: Network, samples: Iterable[Sample], blocks: bool, show: Callable[[str], None]
    ) -> None:
        self._source, self._show, self.aside = source, show, list[Sample]()
        sites = {value: site for site in network.all_sites for value in site.marked}
        in_blocks = {x for x, site in network.sites.items() if blocks and site.is_dense and site.channels % BLOCK == 0}
        self.statistics = {value: Statistics(site.channels, gram=value in in_blocks) for value, site in sites.items()}
        for first, *others in network.tied_sites():
            # Tied weights are rounded once, for all their inputs.
            for site in others if in_blocks.issuperset(each.value for each in (first, *others)) else ():
                self.statistics[site.value].gram = self.statistics[first.value].gram
        show("compiling the float model")
        self._model = programs.with_taps(source, {value: site.axis for value, site in sites.items()})
        self._sites, location = sites, ir.Location(source.file.name)
        for count, sample in enumerate(setting_aside(samples, self.aside), 1):
            show(f"calibrating on sample {count:,}")
            for value, tap in zip(sites, programs.run(self._model, sample)[-len(sites) :], strict=True):
                if not self.statistics[value].add(tap.reshape(-1, tap.shape[-1])):
                    raise self._not_finite(sites[value])
        if idle := [site for value, site in sites.items() if not self.statistics[value].count]:
            raise ir.Error(f"no sample gives {idle[0].names[0]} any input", location)

    def _not_finite(self, site: Site) -> ir.Error:
        message = f"on one of the samples, {site.names[0]} meets NaN or infinity"
        return ir.Error(message, ir.Location(self._source.file.name))

    @functools.cached_property
    def _expected(self) -> list[Outputs]:
        found, count = [], len(self._sites)
        for results in (programs.run(self._model, sample) for sample in self.aside):
            for site, tap in zip(self._sites.values(), results[-count:], strict=True):
                if not np.isfinite(np.vecdot(tap, tap)).all():
                    raise self._not_finite(site)
            found.append(results[:-count])
        return found

    def error(self, model: Model) -> float:
        return _error((programs.run(model, sample) for sample in self.aside), self._expected)

    def harms(self, schemes: Schemes) -> dict[Site, float]:
        """For each site, the squared error of the outputs for a unit of its noise."""
        static = {site: next(each for each in ladder if each.grids) for site, ladder in schemes.ladders.items()}
        self._show("compiling the trials")
        model, harms = programs.with_switch(self._source, static), {}
        count = math.ceil(_TRIAL_WORK / len(static) / sum(choice.work(schemes, site) for site in static))
        for position, (site, scheme) in enumerate(static.items()):
            self._show(f"measuring the harm of layer {position + 1} of {len(static)}")
            switch = {programs.SWITCH: np.array(position, np.int32)}
            results = (programs.run(model, sample | switch) for sample in self.aside[:count])
            harms[site] = min(max(_error(results, self._expected[:count]), _LEAST_HARM), 1) ** 2 / (scheme.noise or 1)
        return harms


def _error(results: Iterable[Outputs], expected: Sequence[Outputs]) -> float:
    """That of the worst float output: the norm of its differences over its own norm, with all samples together.

    If no output is a float, it is the share of elements that differ.
    """
    floats = [position for position, array in enumerate(expected[0]) if array.dtype.kind in "fV"]
    totals: Any = 0
    for outputs, wanted in zip(results, expected, strict=True):
        totals += np.array([_squares(outputs[at], wanted[at]) for at in floats or range(len(wanted))])
    worst = float(np.nan_to_num(totals[:, 0] / np.maximum(totals[:, 1], np.finfo(np.float32).tiny), nan=np.inf).max())
    return math.sqrt(worst) if floats else worst


def _squares(result: ir.Array, wanted: ir.Array) -> tuple[float, float]:
    if wanted.dtype.kind not in "fV":
        return int(np.count_nonzero(result != wanted)), wanted.size
    # A mask may put infinities into an output.
    result, wanted = (each[np.isfinite(wanted)].astype(np.float64) for each in (result, wanted))
    return float((result - wanted) @ (result - wanted)), float(wanted @ wanted)
