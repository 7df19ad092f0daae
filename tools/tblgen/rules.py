"""The vocabulary of rewrite rules. docs/extending.md explains it.

Rule("add_zero", match=arith.addi(x, 0), to=x)
Rule("relu", match=tf.Relu(x), to=chlo.broadcast_maximum(x, Const(0, type=ir.element_type(x.type))))
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from qfuse.tools.tblgen.records import Definition
from qfuse.tools.tblgen.source import Call, Origin


@dataclass(frozen=True)
class Variable:
    path: str

    def __getattr__(self, member: str) -> "Variable":
        """A member of what the variable is bound to, such as `x.type` or `op.stride`."""
        if member.startswith("__"):
            raise AttributeError(member)
        return Variable(f"{self.path}.{member}")

    def __call__(self, **fields: object) -> "Changed":
        return Changed(self, fields)


_ = Variable("_")


def variables(names: str) -> list[Variable]:
    return [Variable(name) for name in names.split()]


@dataclass(frozen=True)
class OpPattern:
    """An op to match or to build. `fields` has operands, attributes and regions by name, and the result's `type`."""

    definition: Definition
    module: str
    class_name: str
    operands: tuple[object, ...]
    fields: Mapping[str, object]
    binding: Variable | None = None

    def __getitem__(self, binding: Variable) -> "OpPattern":
        return replace(self, binding=binding)


@dataclass(frozen=True)
class Changed:
    """A copy of a matched op, with other operands or attributes."""

    op: Variable
    fields: Mapping[str, object]


@dataclass(frozen=True)
class Const:
    """A constant operand: a number in every element, or the array of a variable. A bare number is short for it."""

    value: object
    type: object = None


@dataclass(frozen=True)
class Outlined:
    """An op whose one region holds copies of these matched ops, and then `end` with the last one's results.

    Its operands are the values that those ops take from elsewhere. `attributes` are strings or calls.
    """

    op: Callable[[], OpPattern]
    ops: tuple[Variable, ...]
    end: Callable[[], OpPattern]
    attributes: Mapping[str, object]


@dataclass(frozen=True)
class Typed:
    """An operand whose type is in a type set, or is that of an expression."""

    operand: object
    type: object


class OneOf:
    """An attribute that has any of these values."""

    def __init__(self, *values: object) -> None:
        self.values = values


class Rule:
    def __init__(self, name: str, *, match: OpPattern, to: object, when: Call | Sequence[Call] = ()) -> None:
        self.origin = Origin.of_caller()
        self.name, self.match, self.to = name, match, to
        self.when = [when] if isinstance(when, Call) else list(when)


@dataclass(frozen=True)
class Rules:
    """Rules in order of priority. `constant` is the op that a `Const` in a result becomes."""

    summary: str
    rules: Sequence[Rule]
    constant: Callable[[], OpPattern] | None = None
