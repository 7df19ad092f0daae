"""Writes the quantized model that a scheme for each site stands for, through the editor of its format."""

from collections.abc import Mapping
from typing import Generic

import numpy as np

from qfuse import ir
from qfuse.api.quantizer.grids import STEPS, Grid
from qfuse.api.quantizer.layers import Layer, Table, along
from qfuse.api.quantizer.network import Network, Site
from qfuse.api.quantizer.schemes import Kind, Scheme, Schemes
from qfuse.api.quantizer.source import Editor, T
from qfuse.api.quantizer.weights import BLOCK, Stored, to_blocks, to_bytes

# A row whose elements are all alike still has this range.
_LEAST_RANGE = np.array(1e-20, np.float32)


class Rewrite(Generic[T]):
    def __init__(self, network: Network, schemes: Schemes, plan: Mapping[Site, Scheme], editor: Editor[T]) -> None:
        self._network, self._schemes, self._plan, self._editor = network, schemes, plan, editor
        # What the layers of each site read. For a dynamic one, also the least value and the range of each row.
        self._inputs: dict[Site, tuple[T, tuple[T, T] | None]] = {}
        # For tied weights, by their first layer and their width: those that were written, and what they stand for.
        self._written: dict[tuple[Layer, Kind], tuple[T, ir.Array]] = {}
        # For a layer whose weights are a table's, as at the end of a language model: the bytes of both.
        self._from_table: dict[Layer, tuple[Stored, ir.Array]] = {}

    def content(self) -> bytes:
        network, editor, held = self._network, self._editor, dict[ir.Value, T]()
        shared = {value: each.grids.get(value) for site, each in self._plan.items() for value in site.shared}
        axes = {value: stream.sites[0].axis for stream in network.streams for value in stream.values}
        tables: dict[ir.Value, tuple[Stored, ir.Array]] = {}
        for value in network.values:
            site, looked_up, x = network.sites.get(value), network.tables.get(value), None
            if value in network.layers:
                x = self._layer(network.layers[value])
            elif value in axes:
                x = editor.repeat(value, held)
            elif looked_up and (table := looked_up.table) and self._plan[looked_up].kind is not Kind.FLOAT:
                if table.constant not in tables:
                    tables[table.constant] = self._table(table)
                x = editor.look_up(table, *tables[table.constant])
            if x is not None and value in axes:
                held[value] = x = editor.round(x, grid) if (grid := shared.get(value)) else x
                editor.replace(value, self._scaled(x, along(self._schemes.scales[value], axes[value], value)))
            elif x is not None:
                editor.replace(value, x)
            if site:
                self._inputs[site] = self._input(site, editor.read(value) if x is None else x)
        return editor.finish()

    def _scaled(self, x: T, factors: ir.Array) -> T:
        return x if (factors == 1).all() else self._editor.apply("Mul", x, factors)

    def _input(self, site: Site, x: T) -> tuple[T, tuple[T, T] | None]:
        editor, scheme, held = self._editor, self._plan[site], self._schemes.held(site.value, site.channels)
        x = editor.apply("Sub", x, scheme.shift / held) if scheme.shift.any() else x
        x = self._scaled(x, along(held / scheme.scales, site.axis, site.value))
        if scheme.kind is not Kind.DYNAMIC:
            return editor.round(x, scheme.grids[site.value]) if scheme.grids and not site.shared else x, None
        low, high = editor.row_limits(x)
        width = editor.apply("Max", editor.apply("Sub", high, low), _LEAST_RANGE)
        fractions = editor.apply("Div", editor.apply("Sub", x, low), width)
        return editor.round(fractions, Grid(1 / STEPS, 0)), (low, width)

    def _layer(self, layer: Layer) -> T:
        editor, site = self._editor, self._network.sites[layer.input]
        (kind, shift, scales, *_), (x, rows) = self._plan[site], self._inputs[site]
        statistics, outputs = self._schemes.statistics[site.value], self._schemes.held(layer.result, len(layer.bias))
        exact = layer.weights * layer.by_channel(scales)
        exact /= outputs.reshape(exact.shape[2:])
        key = self._network.tied.get(layer, layer), kind if kind in (Kind.BLOCKS, Kind.FLOAT) else Kind.WEIGHTS
        if not (written := self._written.get(key)):
            gram = statistics.gram / np.outer(scales, scales) if kind is Kind.BLOCKS else None
            floats = (layer.in_own_layout(exact), exact) if kind is Kind.FLOAT else None
            new, rounded = floats or self._from_table.pop(layer, None) or _stored(layer, exact, gram)
            written = editor.weights(layer, new), rounded
            self._written |= {key: written} if layer in self._network.tied else {}
        stored, rounded = written
        # The mean input gives the very result that it did in floats.
        mean = statistics.mean / scales
        bias = layer.bias / outputs + layer.response(mean, exact) - layer.response(mean - shift / scales, rounded)
        if rows is None:
            return editor.product(layer, x, stored, bias)
        low, width = rows
        sums = editor.apply("Mul", editor.product(layer, x, stored, None), width)
        offsets = editor.apply("Mul", low, layer.response(np.ones_like(mean), rounded))
        return editor.apply("Add", editor.apply("Add", sums, offsets), bias)

    def _table(self, table: Table) -> tuple[Stored, ir.Array]:
        """Also gives the scale of each column."""
        for layer in filter(table.serves, self._network.layers.values()):
            kind, _, scales, *_ = self._plan[self._network.sites[layer.input]]
            if kind not in (Kind.BLOCKS, Kind.FLOAT) and layer.result not in self._schemes.scales:
                whole, steps = to_bytes(table.weights * scales, (1,))
                rows, order = Stored(whole.astype(np.int8), steps, 0), layer.order[::-1]
                own = Stored(rows.integers.transpose(order), steps.transpose(order), layer.order[-1])
                self._from_table[layer] = own, np.multiply(whole, steps, out=whole).T.reshape(layer.weights.shape)
                return rows, 1 / scales
        columns = np.sqrt(np.einsum("rc,rc->c", table.weights, table.weights))
        columns = np.maximum(columns / (columns.max() or 1), 2**-10)
        whole, scales = to_bytes(table.weights / columns, (1,))
        return Stored(whole.astype(np.int8), scales, 0), columns


def _stored(layer: Layer, weights: ir.Array, gram: ir.Array | None) -> tuple[Stored, ir.Array]:
    """Also gives the weights that it stands for. With a Gram matrix, they have 4 bits."""
    if gram is None:
        whole, scales = to_bytes(weights, (0, 1))
        shape = [-1 if axis == layer.order[-1] else 1 for axis in range(len(layer.order))]
        stored = Stored(layer.in_own_layout(whole.astype(np.int8)), scales.reshape(shape), layer.order[-1])
        return stored, np.multiply(whole, scales, out=whole)
    integers, scales, zero_points = to_blocks(weights[0, :, 0], gram)
    rounded = (integers.reshape(len(scales), BLOCK, -1) - zero_points[:, None].astype(np.float32)) * scales[:, None]
    integers, scales, zero_points = map(layer.in_own_layout, (integers, scales, zero_points))
    return Stored(integers, scales, layer.order[0], zero_points), rounded.reshape(weights.shape)
