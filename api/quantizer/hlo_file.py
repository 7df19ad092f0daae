"""Puts marks into a function of mhlo, and writes it as StableHLO on quantized types."""

import re
from collections.abc import Mapping

import numpy as np

from qfuse import ir
from qfuse.api.loading import entry_function
from qfuse.api.quantizer.grids import Grid
from qfuse.api.quantizer.hlo_sizes import spell_free_sizes
from qfuse.api.quantizer.layers import Layer, Table
from qfuse.api.quantizer.source import Arithmetic
from qfuse.api.quantizer.weights import BLOCK, Stored
from qfuse.api.signature import Signature
from qfuse.dialects.arrays import movement, reductions
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.chlo import ops_gen as chlo
from qfuse.dialects.func import interface
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo import stablehlo_ops_gen as stablehlo
from qfuse.dialects.hlo.attributes import mnemonic
from qfuse.dialects.quant import casts
from qfuse.dialects.quant import ops_gen as quant
from qfuse.ir.binding import UNKNOWNS
from qfuse.transforms.quantize.fusion import fuse_kernels
from qfuse.transforms.quantize.materialization import lower_regions
from qfuse.transforms.quantize.propagation import propagate_specs

_OPS = {"Add": mhlo.AddOp, "Sub": mhlo.SubtractOp, "Mul": mhlo.MultiplyOp, "Div": mhlo.DivideOp, "Max": mhlo.MaximumOp}
# The ops whose counterparts have other names.
_RENAMED: dict[type[ir.Operation], type[ir.Operation]] = {
    quant.QcastOp: stablehlo.UniformQuantizeOp,
    quant.DcastOp: stablehlo.UniformDequantizeOp,
    quant.ScastOp: stablehlo.BitcastConvertOp,
    mhlo.CopyOp: stablehlo.ConvertOp,
    mhlo.ErfOp: chlo.ErfOp,
}


class HloEditor:
    """New ops go after the value that was read last, or before the op that was repeated last."""

    def __init__(self, module: ir.Operation) -> None:
        self._copies: dict[ir.Value, ir.Value] = {}
        self._module = module.clone(self._copies)
        self._function = entry_function(self._module)
        self._own, self._builder = set(self._module.walk()), ir.Builder(self._function.body.block)

    def read(self, value: ir.Value) -> Tensor:
        owner = self._copies[value].owner
        self._builder.anchor = owner.next if isinstance(owner, ir.Operation) else self._builder.block.first
        return Tensor(self._builder, self._copies[value])

    def replace(self, value: ir.Value, new: Tensor) -> None:
        for op, position in [use for use in self._copies[value].uses if use[0] in self._own]:
            op.set_operand(position, new.value)

    def apply(self, operator: Arithmetic, x: Tensor, y: Tensor | ir.Array) -> Tensor:
        return x.apply(_OPS[operator], y)

    def row_limits(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return reductions.minimum(x, [-1], True), reductions.maximum(x, [-1], True)

    def round(self, x: Tensor, grid: Grid) -> Tensor:
        """On signed bytes, as StableHLO's own tools mishandle unsigned ones."""
        spec = ir.QuantizedType(ir.I8, ir.F32, (grid.step,), (grid.zero_point + ir.I8.limits[0],))
        return casts.dcast(casts.qcast(x, spec))

    def repeat(self, value: ir.Value, operands: Mapping[ir.Value, Tensor]) -> Tensor:
        near, op = self.read(value), value.owner
        assert isinstance(op, ir.Operation)
        return near.emit(op.clone(self._copies | {old: new.value for old, new in operands.items()}))

    def weights(self, layer: Layer, given: Stored | ir.Array) -> Tensor:
        self._builder.anchor = self._builder.block.first
        return self._weights(given)

    def product(self, layer: Layer, x: Tensor, weights: Tensor, bias: ir.Array | None) -> Tensor:
        self.read(layer.result)
        y = x.emit(layer.op.clone(dict(zip(layer.op.operands, (x.value, weights.value), strict=True))))
        return y if bias is None else y + y.like(bias).broadcast_to(y.shape, [layer.output_axis])

    def look_up(self, table: Table, rows: Stored, columns: ir.Array) -> Tensor:
        near, op = self.read(table.result), table.result.owner
        assert isinstance(op, ir.Operation)
        return near.emit(op.clone(self._copies | {table.constant: (self._weights(rows) * columns).value}))

    def _weights(self, weights: Stored | ir.Array) -> Tensor:
        """StableHLO has no type with a scale for each block."""
        if not isinstance(weights, Stored):
            return Tensor.of(self._builder, weights, ir.F32)
        integers, scales, axis, zero_points = weights
        if zero_points is None:
            spec = ir.QuantizedType(ir.I8, ir.F32, tuple(scales.ravel().tolist()), (0,) * scales.size, axis)
            return casts.dcast(Tensor.of(self._builder, integers, spec))
        blocks = integers.reshape(movement.replaced(integers.shape, axis, -1, BLOCK))
        zeros, steps = (np.expand_dims(each, axis + 1) for each in (zero_points, scales))
        stored = Tensor.of(self._builder, blocks, ir.IntegerType(4, "ui"))
        return ((stored.to(ir.F32) - zeros) * steps).reshape(integers.shape)

    def finish(self) -> bytes:
        function, signature = self._function, Signature.of(self._function)
        for step in (ir.erase_dead_ops, fuse_kernels, propagate_specs, lower_regions, ir.erase_dead_ops):
            step(function)
        _pass_bfloat16(function, signature)
        spell_free_sizes(function)
        for op in list(function.walk()):
            if op.name.startswith(("mhlo.", "quant.")):
                op.replace_with(ir.Builder.before(op).add(_in_stablehlo(op)).results)
        # The attributes that told of free sizes go.
        for name in (UNKNOWNS, interface.FIXED_BECAUSE):
            function.attributes.pop(name, None)
        # StableHLO cannot serialize an attribute without a value.
        function.attributes |= {interface.UNORDERED: ir.IntegerAttr(1, ir.I1)} if signature.unordered else {}
        function.arg_attrs = interface.named([spec.name for spec in signature.inputs])
        function.res_attrs = interface.named([spec.name for spec in signature.outputs])
        return _with_aliases(str(self._module)).encode()


def _with_aliases(text: str) -> str:
    """A type that has a scale for each channel is long, so it is written once."""
    names: dict[str, str] = {}
    text = re.sub(
        r"!quant\.uniform<[^{}>]*\{[^}]*\}>", lambda found: names.setdefault(found[0], f"!q{len(names)}"), text
    )
    return "".join(f"{name} = {type}\n" for type, name in names.items()) + text


def _pass_bfloat16(function: ir.Operation, signature: Signature) -> None:
    """Until now, such inputs and outputs were their bits."""
    block = function.regions[0].block
    for argument, spec in zip(block.arguments, signature.inputs, strict=True):
        if spec.dtype.name == "bfloat16":
            uses, bits, argument.type = list(argument.uses), argument.shaped, argument.shaped.with_element(ir.BF16)
            argument.replace_uses(Tensor(ir.Builder(block, block.first), argument).bitcast(bits.element).value, uses)
    for position, spec in enumerate(signature.outputs):
        if spec.dtype.name == "bfloat16":
            end = block.terminator
            end.set_operand(position, Tensor(ir.Builder.before(end), end.operands[position]).bitcast(ir.BF16).value)


def _in_stablehlo(op: ir.Operation) -> ir.Operation:
    cls = _RENAMED.get(type(op)) or stablehlo.DIALECT.ops[f"stablehlo.{mnemonic(op)}"]

    def respelled(name: str, attribute: ir.Attribute) -> ir.Attribute:
        match attribute:
            case ir.DenseElements(type=type, array=array) if name not in ("value", "padding"):
                return ir.DenseArray(type.element, tuple(array.tolist()))
            case ir.ArrayAttr(items):
                return ir.ArrayAttr(tuple(respelled(name, item) for item in items))
            case ir.OpaqueAttr(text):
                return ir.OpaqueAttr(re.sub(r"^#mhlo\b", "#stablehlo", text))
        return attribute

    attributes = {name: respelled(name, each) for name, each in op.attributes.items() if name in cls.DEFINITION.attrs}
    return cls.create(op.operands, (result.type for result in op.results), attributes, map(ir.Region.take, op.regions))
