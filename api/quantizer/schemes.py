"""The ways to quantize a site, each with the noise that it adds to its layers' results.

An input's channels may differ in size a hundredfold, while one grid serves them all. So they are divided by scales,
which the weights take up (as in SmoothQuant, by Xiao et al.). Those that leave the least noise from both are taken.
"""

import enum
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qfuse import ir
from qfuse.api.quantizer.grids import STEPS, Grid, fit_grid
from qfuse.api.quantizer.network import Network, Site
from qfuse.api.quantizer.statistics import Statistics
from qfuse.api.quantizer.weights import LARGEST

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
    shift: ir.Array
    scales: ir.Array
    noise: float = 0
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

    def of_weights(self, scales: ir.Array) -> float:
        """Bias correction leaves only the inputs' deviations from their means to meet the weights' errors."""
        noise = 0.0
        for layer, peaks in zip(self.site.layers, self._peaks, strict=True):
            steps = (peaks * layer.by_channel(scales)).max(0) / LARGEST
            noise += len(layer.weights) * (steps**2 * layer.by_channel(self._variances / scales**2).sum(0)).sum() / 12
        return float(noise)

    def of_inputs(self, scheme: Scheme) -> float:
        """Without clipping."""
        kind, shift, scales, *_ = scheme
        if kind is Kind.DYNAMIC:
            squared = self.shares @ np.ptp((self.rows - shift) / scales, axis=1) ** 2
        else:
            low, high = ((end - shift) / scales for end in (self.statistics.low, self.statistics.high))
            squared = (high.max(initial=0) - low.min(initial=0)) ** 2 * (kind is Kind.STATIC)
        return float(squared / STEPS**2 / 12 * (self.gains @ scales**2))

    def scheme(self, kind: Kind, shift: ir.Array, scales: ir.Array) -> Scheme:
        scheme = Scheme(kind, shift, scales)
        return scheme._replace(noise=self.of_inputs(scheme) + self.of_weights(scales))

    def smoothed(self, kind: Kind, held: ir.Array, is_tied: bool) -> Scheme:
        """The best of its kind. `held` are the scales that need no ops, or the only ones that tied weights allow.

        A convolution's padding cannot be shifted.
        """
        statistics, plain = self.statistics, self.scheme(kind, np.zeros_like(held), held)
        shifts = [plain.shift]
        if kind is not Kind.WEIGHTS and self.site.is_dense:
            shifts.append(statistics.mean if kind is Kind.DYNAMIC else (statistics.low + statistics.high) / 2)
        pairs = ((shift, each) for shift in shifts for each in ([held] if is_tied else _candidates([self], shift)))
        best = min((self.scheme(kind, *pair) for pair in pairs), key=lambda scheme: scheme.noise)
        return best if best.noise < _WORTHWHILE * plain.noise else plain


def _relative(sizes: ir.Array) -> ir.Array:
    """A channel that the samples hardly stir may be as large as a typical one on other inputs."""
    return np.asarray(sizes / (np.median(sizes[sizes > 0]) if sizes.any() else 1) + 1)


def _candidates(models: Sequence[_NoiseModel], shift: ir.Array) -> Iterator[ir.Array]:
    ends = (np.maximum(model.statistics.high - shift, shift - model.statistics.low) for model in models)
    sizes = functools.reduce(np.maximum, map(_relative, ends))
    norms = _relative(np.sqrt(sum(model.gains / model.signal for model in models)))
    return (sizes**strength / norms ** (1 - strength) for strength in _STRENGTHS)


def _common_scales(models: Sequence[_NoiseModel]) -> ir.Array:
    zeros = np.zeros_like(models[0].gains)
    return min(
        (zeros + 1, *_candidates(models, zeros)),
        key=lambda scales: sum(each.scheme(Kind.STATIC, zeros, scales).noise / each.signal for each in models),
    )


class Schemes:
    """`ladders` has each site's schemes, from the fastest to the most exact.

    A value of a stream is held divided by its `scales`, under every scheme. Tied weights must stay equal, so their
    sites have the same scales, and their streams have none.
    """

    def __init__(self, network: Network, statistics: Mapping[ir.Value, Statistics]) -> None:
        self.statistics, self.scales = statistics, dict[ir.Value, ir.Array]()
        self.ladders: dict[Site, list[Scheme]] = {}
        self._tied, unscaled = network.tied, {value for layer in network.tied for value in (layer.input, layer.result)}

        def models_of(sites: Iterable[Site]) -> list[_NoiseModel]:
            return [_NoiseModel(site, statistics[site.value]) for site in sites]

        for stream in network.streams:
            models = models_of(stream.sites)
            scales = _common_scales(models) if unscaled.isdisjoint(stream.values) else np.ones_like(models[0].gains)
            self.scales |= dict.fromkeys(stream.values, scales)
            self.ladders |= {model.site: list(self._ladder(model, scales)) for model in models}
        for sites in (*network.tied_sites(), *([site] for site in network.all_sites)):
            models = models_of(site for site in sites if site not in self.ladders)
            is_free = len(models) == len(sites) > 1
            scales = _common_scales(models) if is_free else np.ones(sites[0].channels, np.float32)
            self.ladders |= {model.site: list(self._ladder(model, scales)) for model in models}

    def held(self, value: ir.Value, channels: int) -> ir.Array:
        return self.scales.get(value, np.ones(channels, np.float32))

    def _ladder(self, model: _NoiseModel, held: ir.Array) -> Iterator[Scheme]:
        site, is_tied = model.site, any(layer in self._tied for layer in model.site.layers)
        plain = Scheme(Kind.FLOAT, np.zeros_like(held), held)
        if site.table:
            # Its rounding is about as coarse as one grid for all that it gives.
            yield self._with_grids(model, plain._replace(kind=Kind.WEIGHTS), np.ones_like(held))
        else:
            weights_only = model.smoothed(Kind.WEIGHTS, held, is_tied)
            if model.statistics.gram is not None:
                # A step of 4 bits is 17 times one of 8. Small blocks and compensation win back about half of that.
                yield weights_only._replace(kind=Kind.BLOCKS, noise=weights_only.noise * 8**2)
            static = plain._replace(kind=Kind.STATIC) if site.shared else model.smoothed(Kind.STATIC, held, is_tied)
            yield self._with_grids(model, static, model.gains)
            if site.is_dense:
                yield model.smoothed(Kind.DYNAMIC, held, is_tied)
            yield weights_only
        yield plain

    def _with_grids(self, model: _NoiseModel, scheme: Scheme, gains: ir.Array) -> Scheme:
        grids, noise = {}, model.of_weights(scheme.scales)
        for value in model.site.marked:
            rows, shares = (statistics := self.statistics[value]).sample()
            rows = (np.vstack([rows, statistics.low, statistics.high]) - scheme.shift) / scheme.scales
            # After n rows, the next one sets a record in a channel once in n times.
            rows[-2:] *= _NEW_RECORD
            shares = np.append(shares, np.full(2, 1 / statistics.count, np.float32))
            grids[value], own = fit_grid(rows, shares, gains * scheme.scales**2)
            noise += own
        return scheme._replace(noise=noise, grids=grids)
