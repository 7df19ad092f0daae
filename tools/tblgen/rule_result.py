"""The `to` of a rule in, the expression that builds it out."""

from collections.abc import Callable

from qfuse.tools.tblgen.emit_ops import identifier
from qfuse.tools.tblgen.records import Arity, Definition
from qfuse.tools.tblgen.rule_match import Match
from qfuse.tools.tblgen.rules import Changed, Const, OpPattern, Outlined, Variable
from qfuse.tools.tblgen.source import Call

_ROOT_TYPE = "root.results[0].type"


class Result:
    """`tests` must pass before anything is built, since a rule that does not apply must leave the IR alone."""

    def __init__(self, match: Match, constant: Callable[[], OpPattern] | None) -> None:
        self._match, self._constant = match, constant
        self.tests: list[str] = []
        root, to = match.rule.match.definition, match.rule.to
        if isinstance(to, Outlined):
            self.expression = self._outlined(to)
        elif isinstance(to, OpPattern) and not _has_one_result(to.definition):
            self.expression = f"rewriter.add({self._op(to)}).results"
        elif _has_one_result(root) or not isinstance(to, OpPattern | Changed | Const | int | float):
            self.expression = self._value(to) if _has_one_result(root) else self._values(to)
        else:
            raise match.error(f"one value cannot replace the results of '{root.name}'")

    def _value(self, node: object, like: str = _ROOT_TYPE) -> str:
        """`like` is the type of a constant that names none."""
        match node:
            case Variable() if (bound := self._match.lookup(node)).kind == "Value" or "." in node.path:
                return bound.expression
            case Variable():
                raise self._match.error(f"'{node.path}' is not bound to an operand")
            case OpPattern() if _has_one_result(node.definition):
                return f"rewriter.value({self._op(node)})"
            case Changed():
                return self._changed(node)
            case int() | float():
                return self._value(Const(node), like)
            case Const(value, type) if self._constant:
                like = f"rewriter.converted_type({like if type is None else self._match.data(type)})"
                self.tests.append(f"{self._match.support('can_be_constant')}({like})")
                op = self._match.class_of(self._constant())
                return f"{self._match.support('constant')}(rewriter, {op}, {self._match.data(value)}, {like})"
            case Const():
                raise self._match.error("a constant in a result needs `Rules(..., constant=OP)`")
            case Call():
                built = OpPattern | Changed | Const
                arguments = (self._value(x) if isinstance(x, built) else self._match.data(x) for x in node.arguments)
                return self._match.call(node, "rewriter", *arguments)
        raise self._match.error("expected a variable, a constant, a call or an op with one result")

    def _values(self, node: object) -> str:
        if isinstance(node, tuple):
            return f"[{', '.join(map(self._value, node))}]"
        if isinstance(node, Variable) and (bound := self._match.lookup(node)).kind == "Values":
            return bound.expression
        if not isinstance(node, Call):
            raise self._match.error("expected a tuple of values, a variable that is bound to a list, or a call")
        return self._value(node)

    def _fields(self, op: Definition, fields: dict[str, object]) -> dict[str, str]:
        # A number has the type of the last operand that is a variable, as in `select(condition, 0, x)`.
        beside = [node for name, node in fields.items() if name in op.operands and isinstance(node, Variable)]
        like = f"{self._match.data(beside[-1])}.type" if beside else _ROOT_TYPE
        found = {}
        for name, node in fields.items():
            if name in op.attrs:
                found[name] = self._match.attribute(node, name, op.attrs[name])
            elif name not in op.operands:
                found[name] = self._match.data(node) + (".take()" if name in op.regions else "")
            elif op.operands[name].arity is Arity.VARIADIC:
                found[name] = f"[*map(rewriter.converted, {self._values(node)})]"
            elif node is None and op.operands[name].arity is Arity.OPTIONAL:
                found[name] = "None"
            else:
                found[name] = f"rewriter.converted({self._value(node, like)})"
        return found

    def _op(self, pattern: OpPattern) -> str:
        op = pattern.definition
        fields = self._fields(op, self._match.fields(op, pattern.operands, pattern.fields))
        for name in (*op.operands, *(name for name, kind in op.attrs.items() if not kind.optional), *op.regions):
            if name not in fields:
                raise self._match.error(f"'{op.name}' needs '{name}' to be built")
        type = fields.pop("type", None)
        for index, (name, slot) in enumerate(op.results.items()):
            if slot.arity is not Arity.ONE:
                fields[f"{name}_types"] = "[rewriter.converted_type(each.type) for each in root.results]"
            elif not slot.inferred:
                fields[f"{name}_type"] = f"rewriter.converted_type({type or f'root.results[{index}].type'})"
        return f"{self._match.class_of(pattern)}({', '.join(f'{identifier(k)}={v}' for k, v in fields.items())})"

    def _changed(self, node: Changed) -> str:
        expression, _, pattern = self._match.lookup(node.op)
        if pattern is None:
            raise self._match.error(f"'{node.op.path}' is not bound to an op")
        op = pattern.definition
        fields = self._fields(op, self._match.fields(op, (), node.fields))
        type = f"rewriter.converted_type({fields.pop('type', _ROOT_TYPE)})"
        if fields.keys() - {*op.attrs, *(name for name, slot in op.operands.items() if slot.arity is Arity.ONE)}:
            raise self._match.error("a copy of an op can change only its single operands, its attributes and its type")
        changes = ", ".join(f"{name!r}: {value}" for name, value in fields.items())
        return f"{self._match.support('changed')}(rewriter, {expression}, {type}, {{{changes}}})"

    def _outlined(self, node: Outlined) -> str:
        match = self._match
        if not node.ops or not all(match.lookup(each).op for each in node.ops):
            raise match.error("only variables that are bound to ops can be outlined")
        attributes = ", ".join(f"{name!r}: {match.data(value)}" for name, value in node.attributes.items())
        op, end = match.class_of(node.op()), match.class_of(node.end())
        return f"{match.support('outlined')}(rewriter, {op}, {match.data(node.ops)}, {end}, {{{attributes}}})"


def _has_one_result(op: Definition) -> bool:
    return [slot.arity for slot in op.results.values()] == [Arity.ONE]
