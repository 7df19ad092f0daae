"""The `match` and `when` of a rule in; the tests that an op must pass, and what each variable stands for, out."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from qfuse.tools.tblgen.emit_ops import identifier
from qfuse.tools.tblgen.helpers import check_call
from qfuse.tools.tblgen.ops import RESERVED
from qfuse.tools.tblgen.records import Arity, AttrKind, Definition, TypeSet
from qfuse.tools.tblgen.rules import Const, OneOf, OpPattern, Rule, Typed, Variable
from qfuse.tools.tblgen.source import Call, Imports, SpecError


class Bound(NamedTuple):
    """`kind` is "Value", "Values", "Region", the name of the class of `op`, or "" for data, such as an attribute."""

    expression: str
    kind: str = ""
    op: OpPattern | None = None


class Match:
    def __init__(self, rule: Rule, pattern: OpPattern, imports: Imports) -> None:
        self.rule, self._imports = rule, imports
        self.tests: list[str] = []
        self._bound: dict[str, Bound] = {}
        # These may name a variable that a later operand binds.
        self._comparisons: list[tuple[str, object]] = []
        self._op(pattern, "root")
        self.tests += [f"{actual} == {self.data(expected)}" for actual, expected in self._comparisons]
        self.tests += map(self.call, rule.when)

    def error(self, message: str) -> SpecError:
        return SpecError(self.rule.origin, message)

    def _op(self, pattern: OpPattern, op: str) -> None:
        definition = pattern.definition
        if pattern.binding:
            self._bind(pattern.binding, Bound(op, pattern.class_name, pattern))
        for name, node in self.fields(definition, pattern.operands, pattern.fields).items():
            member = f"{op}.{identifier(name)}"
            if name in definition.operands:
                self._operand(node, member, definition.operands[name].arity)
            elif name in definition.attrs:
                self._attribute(node, member, name, definition.attrs[name])
            elif name == "type":
                self._type(node, f"{op}.results[0].type")
            elif isinstance(node, Variable):
                self._bind(node, Bound(member, "Region"))
            else:
                raise self.error(f"the region '{name}' can only be bound to a variable")

    def _operand(self, node: object, value: str, arity: Arity) -> None:
        if arity is Arity.OPTIONAL and not isinstance(node, Variable):
            self.tests.append(f"{value} is {'None' if node is None else 'not None'}")
        match node:
            case None if arity is Arity.OPTIONAL:
                pass
            case Variable():
                self._bind(node, Bound(value, "Values" if arity is Arity.VARIADIC else "Value"))
            case _ if arity is Arity.VARIADIC:
                raise self.error(f"the list '{value.rpartition('.')[2]}' can only be bound to a variable")
            case OpPattern():
                producer = value.replace(".", "_")
                self.tests.append(f"isinstance({producer} := {value}.owner, {self.class_of(node)})")
                self._op(node, producer)
            case Typed(operand, type):
                self._operand(operand, value, Arity.ONE)
                self._type(type, f"{value}.type")
            case Const(_, type) if type is not None:
                self._operand(Typed(Const(node.value), type), value, Arity.ONE)
            case Const(Variable() as variable):
                array = value.replace(".", "_")
                self.tests.append(f"({array} := {value}.constant) is not None")
                if self._bound.setdefault(variable.path, Bound(array)).expression != array and variable.path != "_":
                    raise self.error(f"the constant '{variable.path}' is bound twice")
            case Const(int(number) | float(number)) | int(number) | float(number):
                self.tests.append(f"{self.support('is_splat')}({value}, {self.data(number)})")
            case _:
                raise self.error("an operand to match must be a variable, an op, a number, a Const or a Typed")

    def _attribute(self, node: object, member: str, name: str, kind: AttrKind) -> None:
        if isinstance(node, OneOf):
            self.tests.append(f"{member} in [{', '.join(self.attribute(each, name, kind) for each in node.values)}]")
        elif isinstance(node, Variable | Call):
            self._bind(node, Bound(member))
        else:
            self.tests.append(f"{member} == {self.attribute(node, name, kind)}")

    def _type(self, node: object, type: str) -> None:
        if isinstance(node, TypeSet):
            types = self._imports.name("qfuse.tools.tblgen.records", repr(node))
            self.tests.append(f"{self._imports.name('qfuse.ir.verifier', 'admits')}({types}, {type})")
        elif isinstance(node, Variable | Call):
            self._bind(node, Bound(type))
        else:
            raise self.error("a type to match must be a type set, a variable or a call")

    def _bind(self, node: Variable | Call, bound: Bound) -> None:
        """The first mention of a variable binds it. Any other, like any expression, must be equal."""
        if isinstance(node, Call) or "." in node.path or node.path in self._bound:
            self._comparisons += [] if node == Variable("_") else [(bound.expression, node)]
        elif node.path != "_":
            self._bound[node.path] = bound

    def fields(self, op: Definition, operands: Sequence[object], named: Mapping[str, object]) -> dict[str, object]:
        """The operands, which are given all or not at all by position, and then the rest."""
        if len(operands) not in (0, len(op.operands)):
            raise self.error(f"'{op.name}' has {len(op.operands)} operands")
        for name in named.keys() - {*op.attrs, *op.regions, *(() if operands else op.operands), "type"}:
            raise self.error(f"'{op.name}' has no attribute '{name}'")
        return dict(zip(op.operands, operands, strict=False)) | dict(named)

    def lookup(self, variable: Variable) -> Bound:
        name, *members = variable.path.split(".")
        if name not in self._bound or name == "_":
            raise self.error(f"variable '{name}' is not bound by the match")
        bound = self._bound[name]
        if not members:
            return bound
        kind = ""
        if op := bound.op and bound.op.definition:
            if members[0] not in {*RESERVED, *map(identifier, (*op.operands, *op.results, *op.attrs, *op.regions))}:
                raise self.error(f"'{op.name}' has no member '{members[0]}'")
            if len(members) == 1 and (slot := (op.operands | op.results).get(members[0])):
                kind = "Values" if slot.arity is Arity.VARIADIC else "Value"
        return Bound(".".join([bound.expression, *members]), kind)

    def attribute(self, node: object, name: str, kind: AttrKind) -> str:
        if isinstance(node, Variable) and (found := self.lookup(node).kind):
            raise self.error(f"'{node.path}' is a {found}, but '{name}' is an attribute")
        parts = node if isinstance(node, tuple) else (node,)
        if not any(isinstance(part, Variable | Call) for part in parts) and not kind.admits(node):
            raise self.error(f"'{name}' cannot be {node!r}: it is {kind.describe()}")
        return self.data(node)

    def data(self, node: object) -> str:
        """An expression that builds nothing."""
        match node:
            case Variable():
                return self.lookup(node).expression
            case Call():
                return self.call(node)
            case tuple():
                return f"({''.join(f'{self.data(item)}, ' for item in node)})"
            case float():
                return f"float('{node}')"
            case int() | str() | list() | None:
                return repr(node)
        raise self.error(f"expected a variable, a call or a literal, but got a {type(node).__name__}")

    def call(self, call: Call, *built: str) -> str:
        """A call that builds ops has its arguments in `built`, after the rewriter."""
        if not isinstance(call, Call):
            raise self.error("a condition must be a call of a function of a Module")
        kinds = [self.lookup(each).kind if isinstance(each, Variable) else "" for each in call.arguments]
        check_call(call.function, self.rule.origin, ["Rewriter", *kinds] if built else kinds)
        return f"{self._imports.function(call.function)}({', '.join(built or map(self.data, call.arguments))})"

    def class_of(self, pattern: OpPattern) -> str:
        return self._imports.name(pattern.module, pattern.class_name)

    def support(self, name: str) -> str:
        return self._imports.name("qfuse.ir.matching", name)
