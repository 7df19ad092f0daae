"""Spells free sizes as StableHLO does: a `?` in each type, and ops that compute their shapes from the inputs'."""

import functools
import operator
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays import movement
from qfuse.dialects.arrays.tensor import Tensor
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.attributes import DYNAMIC_FORMS, mnemonic
from qfuse.ir.sizes import limits, names_in
from qfuse.transforms.common.signatures import update_signature

# Other tools know little of windows whose padding is computed.
_FORMS = {static: (name, keys) for name, (static, keys) in DYNAMIC_FORMS.items() if "padding" not in keys}


def spell_free_sizes(function: ir.Operation) -> None:
    """Raises `NeedsFixedSize` for those that it cannot."""
    block = function.regions[0].block
    sizes, ops = _Sizes(block), [op for outer in block for op in outer.walk()]
    for op in ops:
        numbers = {name: each.array for name, each in op.attributes.items() if isinstance(each, ir.DenseElements)}
        name, keys = _FORMS.get(mnemonic(op), ("", []))
        numbers |= {"shape": np.array(op.results[0].shape, object)} if "shape" in keys else {}
        if not (free := [key for key, array in numbers.items() if ir.has_free_sizes(array)]):
            continue
        if isinstance(op, mhlo.ConstantOp):
            op.replace_with([sizes.listed(numbers["value"]).to(op.result.shaped.element).value])
        elif set(free) <= set(keys):
            operands = [*op.operands, *(sizes.listed(numbers[key]).value for key in keys)]
            attributes = {key: each for key, each in op.attributes.items() if key not in keys}
            new = mhlo.DIALECT.ops[f"mhlo.{name}"].create(operands, ir.types_of(op.results), attributes)
            op.replace_with(ir.Builder.before(op).add(new).results)
        else:
            raise ir.NeedsFixedSize("", names_in(*(size for key in free for size in numbers[key].flat)))
    for value in (value for op in function.walk() for value in op.defined_values):
        if isinstance(value.type, ir.TensorType):
            shape = tuple(size if ir.is_fixed(size) else ir.DYNAMIC for size in value.shape)
            value.type = ir.TensorType(shape, value.type.element)
    update_signature(function)


class _Sizes:
    """Computes each size once, at the start of the block."""

    def __init__(self, block: ir.Block) -> None:
        self._builder = ir.Builder(block, block.first)
        self._axes = {
            size: (value, axis)
            for value in reversed(block.arguments)
            for axis, size in enumerate(getattr(value.type, "shape", ()))
        }
        self._one, self._many = functools.cache(self._computed), functools.cache(self._stacked)

    def listed(self, sizes: ir.Array) -> Tensor:
        if not ir.is_fixed(*sizes.shape):
            raise ir.NeedsFixedSize("", names_in(*sizes.shape))
        return self._many(tuple(sizes.flat)).reshape(sizes.shape)

    def _stacked(self, sizes: tuple[int, ...]) -> Tensor:
        if ir.is_fixed(*sizes):
            return Tensor.of(self._builder, sizes, ir.I64)
        return movement.stack(list(map(self._one, sizes)), 0)

    def _computed(self, size: Any) -> Tensor:
        if ir.is_fixed(size):
            return Tensor.of(self._builder, size, ir.I64)
        if size in self._axes:
            value, axis = self._axes[size]
            op = mhlo.GetDimensionSizeOp(value, ir.TensorType((), ir.I32), dimension=axis)
            return Tensor(self._builder, self._builder.value(op)).to(ir.I64)
        terms = (
            functools.reduce(operator.mul, map(self._atom, atoms), self._one(factor))
            for atoms, factor in size.terms.items()
        )
        return functools.reduce(operator.add, terms, self._one(size.constant))

    def _atom(self, atom: Any) -> Tensor:
        if atom.kind == "unknown":
            if found := [size for size in self._axes if getattr(size, "atom", None) == atom]:
                return self._one(found[0])
            raise ir.NeedsFixedSize("", atom.operands)
        # StableHLO's quotient of a negative number is not rounded down.
        if atom.kind == "//" and limits(atom.operands[0])[0] < 0:
            raise ir.NeedsFixedSize("", names_in(*atom.operands))
        combine = {"//": operator.truediv, "min": Tensor.minimum, "max": Tensor.maximum}[atom.kind]
        return functools.reduce(combine, map(self._one, atom.operands))
