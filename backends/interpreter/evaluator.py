"""Runs ops by their dialects' reference semantics. This defines the right answer for every pass and back end."""

import functools
import importlib.util
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from qfuse import ir, system
from qfuse.dialects.arith.sizes import on_free_sizes
from qfuse.dialects.func import interface
from qfuse.dialects.kernel import convention
from qfuse.dialects.semantics import Semantics


@functools.cache
def _semantics(ops_module: str) -> Semantics:
    """The table in the `semantics` module beside a dialect's generated classes."""
    module = ops_module.rpartition(".")[0] + ".semantics"
    with system.forks.postponed():
        table: Semantics = (
            importlib.import_module(module).SEMANTICS if importlib.util.find_spec(module) else Semantics()
        )
    return table


def _meaning(cls: type[ir.Operation]) -> Callable[..., Any] | None:
    return _semantics(cls.__module__).functions.get(cls)


def run_function(function: ir.Operation, arguments: Sequence[ir.Array]) -> list[ir.Array]:
    """The results of a `func.func`. Arrays that stand for memrefs are updated in place."""
    arguments = [each.view(np.uint16) if each.dtype.name == "bfloat16" else each for each in map(np.asarray, arguments)]
    if (unknowns := ir.unknowns_of(function)) is None:
        return Evaluator().run(function.regions[0].block, arguments)
    samples, types = interface.samples_of(function), [value.type for value in function.regions[0].block.arguments]
    pairs = (zip(getattr(t, "shape", ()), a.shape, strict=False) for t, a in zip(types, arguments, strict=True))
    values = unknowns.values_from([(samples, len(arguments[0])) if samples != 1 else (1, 1), *itertools.chain(*pairs)])
    if broken := unknowns.broken_by(values):
        raise ir.Error(broken, function.location)
    ir.bind(function := function.clone(), values)
    if samples == 1:
        return run_function(function, arguments)
    shared = [convention.is_arena(value) for value in function.regions[0].block.arguments]
    results = [
        run_function(function, [a if whole else a[at : at + 1] for a, whole in zip(arguments, shared, strict=True)])
        for at in range(len(arguments[0]))
    ]
    none = [np.empty((0, *each.shape[1:]), each.type.dtype) for each in function.regions[0].block.terminator.operands]
    return [np.concatenate(parts) for parts in zip(none, *results, strict=True)]


def can_evaluate(op: ir.Operation) -> bool:
    return all(_meaning(type(inner)) or inner.has(ir.Trait.TERMINATOR) for inner in op.walk())


class Evaluator:
    def __init__(self) -> None:
        self.loop_indices: Sequence[ir.Array] = ()
        self._values: dict[ir.Value, ir.Array] = {}

    def run(self, block: ir.Block, arguments: Sequence[ir.Array]) -> list[ir.Array]:
        results, visited = self._run_block(block, arguments), {block}
        while (last := block.terminator).successors:
            if (branch := _meaning(type(last))) is None:
                raise last.error("cannot be interpreted")
            block, arguments = branch(self, last, *results)
            results = self._run_block(block, arguments)
            visited.add(block)
        for each in visited:
            for value in (*each.arguments, *(result for op in each for result in op.results)):
                self._values.pop(value, None)
        return results

    def _run_block(self, block: ir.Block, arguments: Sequence[ir.Array]) -> list[ir.Array]:
        self._values.update(zip(block.arguments, arguments, strict=True))
        # Each value is dropped after its last use, so that memory follows the widest layer and not the whole model.
        uses_left = {result: len(result.uses) for op in block for result in op.results}
        for op in block:
            if op is block.last:
                break
            self._values.update(
                zip(op.results, self.apply(op, [self.evaluate(value) for value in op.operands]), strict=True)
            )
            for value in (value for inner in op.walk() for value in inner.operands if value in uses_left):
                uses_left[value] -= 1
                if not uses_left[value]:
                    del self._values[value]
        return [self.evaluate(value) for value in block.terminator.operands]

    def evaluate(self, value: ir.Value, given: Mapping[ir.Value, ir.Array] = {}) -> ir.Array:
        return self._values[value] if value in self._values else self._compute(value, dict(given))

    def _compute(self, value: ir.Value, known: dict[ir.Value, ir.Array]) -> ir.Array:
        if value in self._values:
            return self._values[value]
        if value not in known:
            op = value.owner
            assert isinstance(op, ir.Operation), "a block argument has no value"
            results = self.apply(op, [self._compute(operand, known) for operand in op.operands])
            known.update(zip(op.results, results, strict=True))
        return known[value]

    def apply(self, op: ir.Operation, operands: Sequence[ir.Array]) -> list[ir.Array]:
        """The op's results on these operands."""
        meaning = _meaning(type(op))
        if meaning is None:
            raise op.error("cannot be interpreted")
        if op.has(ir.Trait.ELEMENTWISE) and any(map(ir.has_free_sizes, operands)):
            return [_cast(on_free_sizes(op, list(operands)), op.results[0].type)]
        with np.errstate(all="ignore"):
            results = meaning(self, op, *operands)
            arrays = results if isinstance(results, list) else [results]
            return [_cast(np.asarray(array), value.type) for array, value in zip(arrays, op.results, strict=True)]


def _cast(array: ir.Array, type: ir.Type) -> ir.Array:
    if isinstance(type, ir.MemRefType) or ir.has_free_sizes(array):
        return array
    element = ir.element_type(type)
    if isinstance(element, ir.IntegerType) and element.width < 8 * element.dtype.itemsize and array.dtype != bool:
        low, _ = element.limits
        array = np.asarray((array.astype(np.int64) - low) % 2**element.width + low)
    if {array.dtype.kind, element.dtype.kind} == {"i", "u"} and array.itemsize == element.dtype.itemsize:
        return array.view(element.dtype)
    return array if element.dtype == object else array.astype(element.dtype, copy=False)
