"""Ends a function where the model needs to know a value that its data decides, such as a count or a shape.

Such a function is a *stage*. It gives that value, and the tensors that the rest of the model still reads. The next
stage is the same model, read again with those given: the tensors are arguments, and the value is a constant or a size.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from qfuse import ir
from qfuse.dialects.arrays.tensor import NotConstant, Tensor
from qfuse.dialects.func import interface
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.frontends.options import ImportOptions
from qfuse.frontends.traced import TracedFunction

# The operands that may stay free, so that one stage serves all their values. Axes and flags must be numbers.
_SIZES = ("count", "shape", "sizes", "repeats", "split", "starts", "ends", "limit", "K", "depth")
_MOST_NUMBERS = 64


class NeedsStages(ir.Error):
    """The model is valid, but what was asked for needs it as one program."""

    def __init__(self, need: NotConstant) -> None:
        super().__init__(
            f"data decides '{need.what}', so the model compiles and runs only in stages. "
            "C code, `max_sizes` and checks of each kernel need one program: for those, name tensors before this node "
            "in `outputs`",
            need.location,
        )


class Stages:
    """Tracks which tensors depend on the inputs' contents, and ends the function where one of them must be known."""

    def __init__(self, function: TracedFunction, options: ImportOptions) -> None:
        self._function, self._block, self._given = function, function.block, dict(options.given)
        # Only a model that is called can leave a branch to a later stage. A report shows all that fits in the first.
        self.are_run = options.free_sizes and options.max_sizes is None
        self._are_allowed = self.are_run or options.first_stage
        # The name of the node that is being built.
        self.place = ""
        self._names: dict[ir.Value, str] = {}
        # The values that depend on the contents of an input, and whether that input is more than one number.
        self._varying: dict[ir.Value, bool] = {}
        self._shared: list[Tensor] = []

    @property
    def location(self) -> ir.Location:
        return self._function.location

    def name(self, name: str, x: Tensor, sources: Iterable[Tensor] = ()) -> Tensor:
        """Notes a tensor that is computed from `sources`. Gives it, or what an earlier stage has made of it."""
        if self._function.block is not self._block:
            return x
        if name in self._given:
            x = self._from_earlier_stage(name, x, self._given[name])
        self._names.setdefault(x.value, name)
        varying = [self._varying[each.value] for each in sources if each.value in self._varying]
        if x.value.owner is self._block or (varying and x.value.known is None):
            self._varying.setdefault(x.value, any(varying) if varying else x.size != 1)
        return x

    def _from_earlier_stage(self, name: str, x: Tensor, numbers: Sequence[float | None] | None) -> Tensor:
        if numbers is None:
            return self._function.add_argument(name, x.value.shaped)
        names = (interface.size_input(name, position) for position in range(len(numbers)))
        known: list[Any] = [
            self._function.add_input(own, [-1, 0], ir.I8, [own, ""]).shape[0] if number is None else number
            for own, number in zip(names, numbers, strict=True)
        ]
        return (
            x.sizes(known, x.element).reshape(x.shape)
            if None in numbers
            else x.like(np.array(known, x.element.dtype).reshape(x.shape))
        )

    def count(self, count: Tensor, *kept: Tensor) -> tuple[int, list[Tensor]]:
        """For a node that finds a size itself. It goes on with what this gives for the size and for `kept`."""
        count, *self._shared = (self.name(f"{self.place} #{at}", x) for at, x in enumerate((count, *kept)))
        self._varying.update({each.value: True for each in self._shared if each.value.known is None})
        return count.numbers("count")[0], self._shared

    def _source(self, x: Tensor) -> Tensor:
        """The tensor of the model that a node has only converted or reshaped."""
        while x.value not in self._names and isinstance(op := x.value.owner, mhlo.ConvertOp | mhlo.ReshapeOp):
            if x.value.block is not self._block:
                break
            x = Tensor(x.builder, op.operand)
        return x

    def may_end_at(self, x: Tensor) -> bool:
        return self._are_allowed and self.fits_in_numbers(x)

    def fits_in_numbers(self, x: Tensor) -> bool:
        """Whether it is a small tensor of the model, which a next stage could be given as constants or sizes."""
        small = ir.is_fixed(*x.shape) and x.size <= _MOST_NUMBERS
        name = self._names.get(self._source(x).value)
        return small and name is not None and self._given.get(name) is None

    def is_setting(self, x: Tensor) -> bool:
        """Whether it depends only on sizes and on inputs that are single numbers, such as a flag or a sample rate."""
        return not self._varying.get(x.value)

    def module(self, need: NotConstant, live: Iterable[Tensor], final: Sequence[ir.Dictionary]) -> ir.Operation:
        if not self._are_allowed:
            raise NeedsStages(need)
        needed = self._source(need.tensor)
        kept = {
            self._names[x.value]: x
            for x in (*live, *self._shared)
            if x.value in self._varying and x.value is not needed.value and x.value.owner is not self._block
        }
        # A call gives a tuple only for several results.
        outputs = [(self._names[needed.value], needed), *(kept.items() or [("", needed)])]
        # Asked first, since the module takes an input of bfloat16 as an integer.
        gives_sizes = need.what in _SIZES and not needed.is_float
        module = self._function.module(outputs)
        function = interface.entry_function(module)
        function.attributes[interface.FINAL_RESULTS] = ir.ArrayAttr(tuple(final))
        if gives_sizes:
            function.attributes[interface.GIVES_SIZES] = ir.UNIT
        return module
