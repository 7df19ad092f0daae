"""Puts numbers in place of a function's unknowns. With all of them given, what is left is plain MLIR."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from qfuse.ir.affine import AffineExpr
from qfuse.ir.attributes import DenseElements
from qfuse.ir.core import Operation
from qfuse.ir.sizes import FreeSize, substitute
from qfuse.ir.types import QuantizedType
from qfuse.ir.unknowns import Unknowns

# On a function that has free sizes.
UNKNOWNS = "qfuse.unknowns"


def unknowns_of(function: Operation) -> Unknowns | None:
    found = function.attributes.get(UNKNOWNS)
    return found if isinstance(found, Unknowns) else None


def bind(root: Operation, values: Mapping[str, int], keep_unknowns: bool = False) -> None:
    """Changes the types and attributes of `root`, and of all inside it. The caller has checked the conditions."""
    done: dict[int, tuple[Any, Any]] = {}

    def bound(item: Any) -> Any:
        if id(item) not in done:
            done[id(item)] = item, rebuilt(item)
        return done[id(item)][1]

    def rebuilt(item: Any) -> Any:
        if isinstance(item, FreeSize):
            return substitute(item, values)
        if isinstance(item, DenseElements) and item.has_free_sizes:
            return DenseElements(item.type, np.frompyfunc(bound, 1, 1)(item.array))
        is_record = dataclasses.is_dataclass(item) and not isinstance(item, QuantizedType)
        old = [getattr(item, field.name) for field in dataclasses.fields(item)] if is_record else item
        if not (is_record or isinstance(item, tuple)):
            return item
        new = list(map(bound, old))
        if all(first is second for first, second in zip(old, new, strict=True)):
            return item
        made = tuple(new) if type(item) is tuple else type(item)(*new)
        return AffineExpr.sum([made]) if isinstance(made, AffineExpr) else made

    for op in root.walk():
        op.attributes = {name: bound(attribute) for name, attribute in op.attributes.items()}
        for value in op.defined_values:
            value.type = bound(value.type)
        if not keep_unknowns and (unknowns := unknowns_of(op)) and unknowns.typical.keys() <= values.keys():
            del op.attributes[UNKNOWNS]
