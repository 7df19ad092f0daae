"""The ways to quantize a site, each with the noise that it adds to its layers' results.

An input's channels may differ in size a hundredfold, while one grid serves them all. So they are divided by scales,
which the weights take up (as in SmoothQuant, by Xiao et al.). Those that leave the least noise from both are taken.
"""

import enum
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qfuse import ir
from qfuse.api.quantizer.grids import STEPS, Grid, fit_grid
from qfuse.api.quantizer.network import Network, Site
from qfuse.api.quantizer.statistics import Statistics
from qfuse.api.quantizer.weights import BLOCK, LARGEST

# How much of the differences between channels moves into the weights.
_STRENGTHS = (0.25, 0.5, 0.75)
# How far beyond the samples a new input may reach.
_NEW_RECORD = 2 ** (3 / 8)
# Ops are added only if they leave less than this share of the noise.
_WORTHWHILE = 0.75


class Kind(enum.Enum):
    """With its words for reports, and a rough time for a multiplication. A larger file counts as time too."""

    BLOCKS = "weights of 4 bits", 0.5
    STATIC = "integers", 1.0
    DYNAMIC = "integers, with a range for each row", 1.25
    WEIGHTS = "weights of 8 bits", 4.0
    FLOAT = "float", 16.0

    def __init__(self, words: str, cost: float) -> None:
        self.words, self.cost = words, cost


class Scheme(NamedTuple):
    """The layers read (x - shift) / scales. `grids` has one for each value that a static site marks."""

    kind: Kind
    noise: float
    shift: ir.Array | None = None
    scales: ir.Array | None = None
    grids: Mapping[ir.Value, Grid] = {}


class _NoiseModel:
    """Predicts the mean squared error, summed over a site's outputs, from its statistics and its weights."""

    def __init__(self, site: Site, statistics: Statistics) -> None:
        self.site, self.statistics, (self.rows, self.shares) = site, statistics, statistics.sample()
        self._peaks = [np.abs(layer.weights).max(0) for layer in site.layers]
        squares = (np.einsum("tcgo,tcgo->gc", layer.weights, layer.weights).ravel() for layer in site.layers)
        # What an error in each channel counts for.
        self.gains = sum(squares, np.zeros_like(statistics.low))
        self._variances = self.shares @ (self.rows - statistics.mean) ** 2
        self.signal = float(self._variances @ self.gains) or 1.0

    def sizes(self, shift: ir.Array | float) -> ir.Array:
        sizes = np.maximum(self.statistics.high - shift, shift - self.statistics.low)
        return _relative(sizes)

    def of_weights(self, scales: ir.Array) -> float:
        """Bias correction leaves only the inputs' deviations from their means to meet the weights' errors."""
        noise = 0.0
        for layer, peaks in zip(self.site.layers, self._peaks, strict=True):
            steps = (peaks * layer.by_channel(scales)).max(0) / LARGEST
            noise += len(layer.weights) * (steps**2 * layer.by_channel(self._variances / scales**2).sum(0)).sum() / 12
        return float(noise)

    def of_inputs(self, kind: Kind, shift: ir.Array | float, scales: ir.Array) -> float:
        """Without clipping."""
        if kind is Kind.WEIGHTS:
            return 0
        if kind is Kind.DYNAMIC:
            squared = self.shares @ np.ptp((self.rows - shift) / scales, axis=1) ** 2
        else:
            low, high = ((end - shift) / scales for end in (self.statistics.low, self.statistics.high))
            squared = (high.max(initial=0) - low.min(initial=0)) ** 2
        return float(squared / STEPS**2 / 12 * (self.gains @ scales**2))

    def total(self, kind: Kind, shift: ir.Array | float, scales: ir.Array) -> float:
        return self.of_inputs(kind, shift, scales) + self.of_weights(scales)


def _relative(sizes: ir.Array) -> ir.Array:
    """A channel that the samples hardly stir may be as large as a typical one on other inputs."""
    return np.asarray(sizes / (np.median(sizes[sizes > 0]) if sizes.any() else 1) + 1)


def _candidates(models: Sequence[_NoiseModel], shift: ir.Array | float) -> Iterator[ir.Array]:
    sizes = functools.reduce(np.maximum, (model.sizes(shift) for model in models))
    norms = _relative(np.sqrt(sum(model.gains / model.signal for model in models)))
    return (sizes**strength / norms ** (1 - strength) for strength in _STRENGTHS)


class Schemes:
    """`ladders` has each site's schemes, from the fastest to the most exact.

    A value of a stream is held divided by its `scales`, under every scheme.
    """

    def __init__(self, network: Network, statistics: Mapping[ir.Value, Statistics]) -> None:
        self.statistics, self.scales = statistics, dict[ir.Value, ir.Array]()
        self.ladders: dict[Site, list[Scheme]] = {}
        for stream in network.streams:
            models = [_NoiseModel(site, statistics[site.value]) for site in stream.sites]
            scales = min(
                (np.ones_like(models[0].gains), *_candidates(models, 0)),
                key=lambda scales: sum(model.total(Kind.STATIC, 0, scales) / model.signal for model in models),
            )
            self.scales |= dict.fromkeys(stream.values, scales)
            self.ladders |= {model.site: list(self._ladder(model)) for model in models}
        for site in network.sites.values():
            if site not in self.ladders:
                self.ladders[site] = list(self._ladder(_NoiseModel(site, statistics[site.value])))

    def _ladder(self, model: _NoiseModel) -> Iterator[Scheme]:
        site = model.site
        held = self.scales.get(site.value, np.ones_like(model.gains))
        if site.table:
            # Its rounding is about as coarse as one grid for all that it gives.
            yield self._static(model, Scheme(Kind.WEIGHTS, 0), held, np.ones_like(held))
        else:
            exact = self._smoothed(model, Kind.WEIGHTS, held)
            if model.statistics.gram is not None:
                # A step of 4 bits is 17 times one of 8. Small blocks and compensation win back about half of that.
                yield exact._replace(kind=Kind.BLOCKS, noise=exact.noise * 8**2)
            static = (
                Scheme(Kind.STATIC, model.of_weights(held)) if site.shared else self._smoothed(model, Kind.STATIC, held)
            )
            yield self._static(model, static, held, model.gains)
            if all(layer.is_dense for layer in site.layers):
                dynamic = self._smoothed(model, Kind.DYNAMIC, held)
                yield dynamic._replace(noise=dynamic.noise + model.of_inputs(Kind.DYNAMIC, *_applied(dynamic, held)))
            yield exact
        yield Scheme(Kind.FLOAT, 0)

    def _smoothed(self, model: _NoiseModel, kind: Kind, held: ir.Array) -> Scheme:
        """With the weights' noise alone. A convolution gets no shift, as its padding would not."""
        statistics, plain = model.statistics, model.total(kind, 0, held)
        middle = statistics.mean if kind is Kind.DYNAMIC else (statistics.low + statistics.high) / 2
        best, least = Scheme(kind, 0), plain * _WORTHWHILE
        shifts = kind is not Kind.WEIGHTS and all(layer.is_dense for layer in model.site.layers)
        for shift in (None, middle) if shifts else (None,):
            for scales in _candidates([model], 0 if shift is None else shift):
                scheme = Scheme(kind, 0, None if shift is None else shift / held, scales / held)
                if (noise := model.total(kind, *_applied(scheme, held))) < least:
                    best, least = scheme, noise
        return best._replace(noise=model.of_weights(_applied(best, held)[1]))

    def _static(self, model: _NoiseModel, scheme: Scheme, held: ir.Array, gains: ir.Array) -> Scheme:
        """Adds the grids, and their noise. After n rows, the next sets a record in a channel once in n times."""
        shift, scales = _applied(scheme, held)
        grids, noise = {}, scheme.noise
        for value in model.site.marked:
            rows, shares = (statistics := self.statistics[value]).sample()
            rows = (np.vstack([rows, statistics.low, statistics.high]) - shift) / scales
            rows[-2:] *= _NEW_RECORD
            shares = np.append(shares, np.full(2, 1 / statistics.count, np.float32))
            grids[value], own = fit_grid(rows, shares, gains * scales**2)
            noise += own
        return scheme._replace(noise=noise, grids=grids)


def _applied(scheme: Scheme, held: ir.Array) -> tuple[ir.Array | float, ir.Array]:
    """The scheme's shift and scales, for the float model's own tensor."""
    return 0 if scheme.shift is None else scheme.shift * held, held if scheme.scales is None else scheme.scales * held


def has_blocks(site: Site) -> bool:
    return bool(site.layers) and all(each.is_dense and each.weights.shape[1] % BLOCK == 0 for each in site.layers)
