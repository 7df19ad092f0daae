"""The vocabulary of rewrite rules.

    Rule("add_zero", match=arith.addi(x, y), when=constants.is_zero(y), to=x)

In `match`, a variable binds an operand (twice: the same one), a keyword binds or tests an attribute, and
`pattern[op]` binds the op itself. Commutative ops match both ways. `when` calls predicates on what was bound.
`to` is a variable, an op to build, or a call of a function, which gets the rewriter as its first argument.
A built op has its inferred type, that of `type=`, or else the matched op's.
"""

from collections.abc import Mapping, Sequence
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


_ = Variable("_")


def variables(names: str) -> list[Variable]:
    return [Variable(name) for name in names.split()]


@dataclass(frozen=True)
class OpPattern:
    definition: Definition
    module: str
    class_name: str
    operands: tuple[object, ...]
    attrs: Mapping[str, object]
    binding: Variable | None = None

    def __getitem__(self, binding: Variable) -> "OpPattern":
        return replace(self, binding=binding)


class Rule:
    def __init__(self, name: str, *, match: OpPattern, to: object, when: Call | Sequence[Call] = ()) -> None:
        self.origin = Origin.of_caller()
        self.name, self.match, self.to = name, match, to
        self.when = [when] if isinstance(when, Call) else list(when)


@dataclass(frozen=True)
class Rules:
    """Rules in order of priority."""

    summary: str
    rules: Sequence[Rule]
