"""Decides where a float function may have marks.

A *site* is a tensor that layers read, or that a table gives. All its layers get one scheme. A *stream* is a set of
tensors that layers write and that only additions, ReLUs and pools connect, as along the shortcuts of a ResNet. It can
stay in integers throughout, and a channel of it can be scaled at no cost, by the layers at both its ends.
"""

import collections
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from qfuse import ir
from qfuse.api.loading import entry_function
from qfuse.api.quantizer.layers import Constants, Layer, Table, constants_of, layer_or_reason, tables_of
from qfuse.api.quantizer.source import Source
from qfuse.api.reports.layers import label
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import window_of
from qfuse.dialects.hlo.syntax import sole_combiner
from qfuse.transforms.quantize.fusion import region_edges
from qfuse.transforms.quantize.sums import Product

# A table that has less than this share of all weights is not worth its error.
_SMALL_TABLE = 0.02


@dataclass(eq=False)
class Site:
    value: ir.Value
    # That of the channels.
    axis: int
    layers: list[Layer] = field(default_factory=list)
    table: Table | None = None
    # Those of its stream, from the site before up to its own, that are rounded for all their readers when it is static.
    shared: list[ir.Value] = field(default_factory=list)

    @property
    def channels(self) -> int:
        return self.value.shape[self.axis]

    @property
    def marked(self) -> list[ir.Value]:
        return self.shared or [self.value]

    @property
    def is_dense(self) -> bool:
        return not self.table and all(layer.is_dense for layer in self.layers)

    @property
    def names(self) -> list[str]:
        ops = [self.value.owner] if self.table else [layer.op for layer in self.layers]
        return [label(op.location) for op in ops if isinstance(op, ir.Operation)]


@dataclass(eq=False)
class Stream:
    values: list[ir.Value]
    sites: list[Site]


class Network:
    """`left` has the name of each product or large table that stays as it is, and the reason.

    `tied` has each layer whose weights another has too, as in an unrolled loop, and the first that has them.
    """

    def __init__(self, source: Source) -> None:
        function = entry_function(source.module)
        block, self._source = function.body.block, source
        self.values = [*block.arguments, *(value for op in block for value in op.results)]
        self.layers: dict[ir.Value, Layer] = {}
        # Those of layers, and those of tables. A value may have one of each.
        self.sites: dict[ir.Value, Site] = {}
        self.tables: dict[ir.Value, Site] = {}
        self.left, constants = list(source.unseen), constants_of(block)
        for op in function.walk():
            if isinstance(op, Product) and (reason := self._add(op, constants, op.parent is block)):
                self.left.append((label(op.location), reason))
        tables = list(tables_of(block, constants))
        total = sum(each.weights.size for each in tables) + sum(each.weights.size for each in self.layers.values())
        for table in tables:
            if table.weights.size >= _SMALL_TABLE * total and np.isfinite(table.weights).all():
                site = Site(table.result, len(table.result.shape) - 1, table=table)
                if source.can_edit(table) and self.sites.get(table.result, site).axis == site.axis:
                    self.tables[table.result] = site
                else:
                    self.left.append((site.names[0], "it is no plain lookup of rows"))
        self.streams = list(self._streams(constants, region_edges(function)))
        self.tied = _tied(self.layers.values())

    @property
    def all_sites(self) -> list[Site]:
        return [*self.sites.values(), *self.tables.values()]

    def tied_sites(self) -> list[list[Site]]:
        """Those that tied weights connect."""
        groups: dict[Site, list[Site]] = {}
        for pair in self.tied.items():
            sites = [self.sites[layer.input] for layer in pair]
            merged = list(dict.fromkeys(each for site in sites for each in groups.get(site, [site])))
            groups |= dict.fromkeys(merged, merged)
        return list({id(group): group for group in groups.values()}.values())

    def _add(self, op: ir.Operation, constants: Constants, is_outermost: bool) -> str | None:
        layer = layer_or_reason(op, constants, self._source.can_edit) if is_outermost else "it is in a loop or a branch"
        if isinstance(layer, str):
            return layer
        site = self.sites.setdefault(layer.input, Site(layer.input, layer.input_axis))
        if site.axis != layer.input_axis:
            return "another layer sums its input along another axis"
        site.layers.append(layer)
        self.layers[layer.result] = layer
        return None

    def _streams(self, constants: Constants, edges: set[ir.Value]) -> Iterator[Stream]:
        axes = {value: layer.output_axis for value, layer in self.layers.items()}
        groups = {value: {value} for value in axes}
        for value in self.values:
            operands = [] if value in axes else _scaled_with(value, axes, constants)
            if operands and self._source.can_edit(value):
                axes[value], merged = axes[operands[0]], {value}.union(*map(groups.__getitem__, operands))
                groups |= dict.fromkeys(merged, merged)
        members: dict[int, list[ir.Value]] = {}
        for value in filter(groups.__contains__, self.values):
            members.setdefault(id(groups[value]), []).append(value)
        for values in members.values():
            sites, pending = [self.sites[value] for value in values if value in self.sites], list[ir.Value]()
            if sites and all(site.axis == axes[site.value] for site in sites):
                for value in values:
                    pending += [value] if value in edges or value in self.sites else []
                    if value in self.sites:
                        self.sites[value].shared, pending = pending, []
                yield Stream(values, sites)


def _tied(layers: Iterable[Layer]) -> dict[Layer, Layer]:
    alike, found = collections.defaultdict[object, list[Layer]](list), {}
    for layer in layers:
        others = alike[layer.op.operands[1].shape, layer.order, layer.weights.shape, layer.weights.flat[0]]
        if first := next((each for each in others if np.array_equal(each.weights, layer.weights)), None):
            found[first] = found[layer] = first
        else:
            others.append(layer)
    return found


def _scaled_with(value: ir.Value, axes: dict[ir.Value, int], constants: Constants) -> list[ir.Value]:
    """The operands of its op, if they are in streams, and scaling a channel of them only scales that of the value."""
    if not isinstance(op := value.owner, mhlo.AddOp | mhlo.MaximumOp | mhlo.ReduceWindowOp):
        return []
    operands = [each for each in op.operands if each not in constants]
    if len(found := {axes.get(each) for each in operands}) != 1 or (axis := found.pop()) is None:
        return []
    fixed = [constants[each] for each in op.operands if each in constants]
    if isinstance(op, mhlo.ReduceWindowOp):
        is_pool = isinstance(sole_combiner(op), mhlo.MaximumOp) and window_of(op)[axis][:5] == (1, 1, 0, 0, 1)
        return operands if is_pool and len(fixed) == 1 and fixed[0] == -np.inf else []
    return [] if any(each.any() or isinstance(op, mhlo.AddOp) for each in fixed) else operands
