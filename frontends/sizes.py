"""Gives the free sizes of a model's inputs their unknowns, and describes them on its function."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from qfuse import ir
from qfuse.dialects.func import interface
from qfuse.dialects.func.ops_gen import FuncOp
from qfuse.dialects.kernel import convention
from qfuse.dialects.linalg.structure import shape_of
from qfuse.frontends.options import ImportOptions
from qfuse.ir import limits
from qfuse.ir.binding import UNKNOWNS
from qfuse.ir.sizes import substitute

# What code is tuned for: a batch of samples that have no other free size, a picture's side, and any other.
_TYPICAL_BATCH = 16
_TYPICAL_SIDE = 256
_TYPICAL_SIZE = 128
# For a size that must be a number: 0 stands for the file's own value, or 1, which may be too small for its windows.
_STAND_INS = (0, 32, 256, 4096)
T = TypeVar("T")


class InputSizes:
    """A declared shape has -1 for each free size. A size that the model leaves unnamed is named after its place."""

    def __init__(self, options: ImportOptions, unknowns: ir.Unknowns, stand_in: int) -> None:
        self._options, self._fixed, self._stand_in = options, dict(options.fixed_sizes), stand_in
        self._names: list[list[str]] = []
        self.unknowns, self.declared = unknowns, set[str]()
        # Whether some size had to be a number, and no caller gave one.
        self.has_guessed = False

    def check_count(self, count: int, location: ir.Location) -> None:
        if (given := self._options.input_shapes) is not None and len(given) != count:
            raise ir.Error(f"the model has {count} inputs, but {len(given)} shapes are given", location)

    def given(self) -> Sequence[int] | None:
        """The shape that the caller asks for the next input, if any."""
        return next(iter((self._options.input_shapes or ())[len(self._names) :]), None)

    def add(
        self, name: str, declared: Sequence[int], names: Sequence[str] = (), stored: Sequence[int] = ()
    ) -> tuple[int, ...]:
        """The shape of the next input. `stored` has the values that the file suggests, if it has any."""
        given, own = self.given(), list(names or [""] * len(declared))
        for axis, size in enumerate(declared):
            is_batch = axis == 0 and "batch" not in self.declared
            own[axis] = (own[axis] or ("batch" if is_batch else f"{name}_{axis}")) if size == -1 else ""
        self._names.append(own)
        self.declared.update(filter(None, own))
        if given is not None:
            return tuple(given)
        shape, first = list(declared), _TYPICAL_BATCH if list(declared).count(-1) == 1 else 1
        other = _TYPICAL_SIDE if shape[1:].count(-1) == 2 and len(shape) == 4 else _TYPICAL_SIZE
        for axis, each in enumerate(own):
            if each and self._options.free_sizes and each not in self._fixed:
                shape[axis] = self._declare(each, other if axis else first)
            elif each and (value := self._fixed.get(each)) is not None:
                shape[axis] = value
            elif each:
                self.has_guessed = True
                shape[axis] = (self._stand_in if axis or len(own) == 1 else 0) or (stored[axis] if stored else 1)
        return tuple(shape)

    def _declare(self, name: str, typical: int) -> int:
        size = self.unknowns.declare(name, typical)
        if name in self.unknowns.greatest and not ir.at_most(size, self.unknowns.greatest[name]):
            raise ir.Error(f"the model needs the size {name!r} to be {size}, which is more than `max_sizes` allows")
        return size

    def describe(self, function: FuncOp) -> None:
        """Adds the names of the free sizes to the attributes of the arguments and the results."""
        block = function.body.block
        if self.unknowns.typical and convention.state_of(function):
            raise ir.NeedsFixedSize("it has state", self.unknowns.typical)
        if self.unknowns.typical:
            function.attributes[UNKNOWNS] = self.unknowns
            values = (*block.arguments, *(result for op in function.walk() for result in op.results))
            for shape in dict.fromkeys(map(shape_of, values)):
                ir.at_most(math.prod(shape), limits.ELEMENTS)
        for side, ports in (("arg_attrs", block.arguments), ("res_attrs", block.terminator.operands)):
            attrs = list(getattr(function, side) or [ir.Dictionary()] * len(ports))
            for position, value in enumerate(ports):
                shape = shape_of(value)
                declared = self._names[position : position + 1] if side == "arg_attrs" else []
                names = [
                    (size.name or own or str(size)) if isinstance(size, ir.FreeSize) else own
                    for size, own in zip(shape, next(iter(declared), [""] * len(shape)), strict=False)
                ]
                if any(names):
                    entries = {**dict(attrs[position].entries), interface.SIZE_NAMES: interface.strings(names)}
                    attrs[position] = ir.Dictionary.of(entries)
            if any(each.entries for each in attrs):
                setattr(function, side, tuple(attrs))


def fixing_as_needed(options: ImportOptions, attempt: Callable[[ImportOptions, str], T]) -> T:
    """Calls `attempt` until it succeeds. Each time it raises `NeedsFixedSize`, the sizes that it names become numbers.

    Its second argument is the reason for the first such failure, or empty.
    """
    reason = ""
    while True:
        try:
            return attempt(options, reason)
        except ir.NeedsFixedSize as need:
            if options.max_sizes is not None:
                raise ir.Error(f"`max_sizes` cannot be used: {need.message}", need.location) from None
            new = sorted(need.names - dict(options.fixed_sizes).keys())
            assert new, "a size that is fixed is no longer an unknown"
            reason = reason or ": ".join(filter(None, (need.location.name, need.message)))
            options = replace(options, fixed_sizes=(*options.fixed_sizes, *((name, None) for name in new)))


def import_function(options: ImportOptions, file: str, build: Callable[[InputSizes], ir.Operation]) -> ir.Operation:
    """The module that `build` makes, with as many sizes free as the options and the model allow."""

    def attempt(options: ImportOptions, fixed_because: str) -> ir.Operation:
        errors = []
        for guess, stand_in in _guesses(options, build):
            sizes, outcome = _with_solutions(guess, stand_in, build)
            if not isinstance(outcome, ir.Error):
                _check_bounds(options, sizes, ir.Location(file))
                sizes.describe(function := interface.entry_function(outcome))
                function.attributes |= {interface.FIXED_BECAUSE: ir.StringAttr(fixed_because)} if fixed_because else {}
                return outcome
            if isinstance(outcome, ir.NeedsFixedSize) or not sizes.has_guessed or "unsupported" in outcome.message:
                raise outcome
            errors.append(outcome)
        hint = "(free sizes, and unknown ranks, are 1 unless `input_shapes` says otherwise)"
        raise ir.Error(f"{errors[0].message} {hint}", errors[0].location)

    return fixing_as_needed(options, attempt)


def _guesses(
    options: ImportOptions, build: Callable[[InputSizes], ir.Operation]
) -> Iterator[tuple[ImportOptions, int]]:
    """Where sizes depend on each other, no one number suits them all. The model's conditions then tell which do."""
    yield from ((options, stand_in) for stand_in in _STAND_INS)
    if not options.free_sizes:
        sizes, outcome = _with_solutions(replace(options, free_sizes=True), 0, build)
        if not isinstance(outcome, ir.Error):
            values, declare = sizes.unknowns.example_values(), sizes.unknowns.declare
            found = ((name, substitute(declare(name), values)) for name in sorted(sizes.declared))
            yield replace(options, fixed_sizes=tuple(found)), 0


def _with_solutions(
    options: ImportOptions, stand_in: int, build: Callable[[InputSizes], ir.Operation]
) -> tuple[InputSizes, ir.Operation | ir.Error]:
    """If `build` finds that an unknown follows from others, it runs again, knowing that from the start."""
    solved: dict[str, int] = {}
    while True:
        sizes = InputSizes(options, ir.Unknowns(dict(options.max_sizes or ()), solved), stand_in)
        try:
            outcome: ir.Operation | ir.Error = build(sizes)
        except ir.Error as error:
            outcome = error
        if sizes.unknowns.solved.keys() == solved.keys():
            return sizes, outcome
        solved = sizes.unknowns.solved


def _check_bounds(options: ImportOptions, sizes: InputSizes, location: ir.Location) -> None:
    if options.max_sizes is None:
        return
    known = ", ".join(map(repr, sorted(sizes.declared))) or "none"
    if strange := sorted(sizes.unknowns.greatest.keys() - sizes.declared):
        raise ir.Error(f"the model has no free size named {strange[0]!r}; it has {known}", location)
    if missing := [name for name in sizes.unknowns.typical if not sizes.unknowns.is_bounded(name)]:
        raise ir.Error(f"`max_sizes` needs a bound for {', '.join(map(repr, missing))} too", location)
