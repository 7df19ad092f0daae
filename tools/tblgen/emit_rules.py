"""Writes the module of a rule spec: a matcher for each rule, and `PATTERNS`, which indexes them by root op."""

import itertools
import linecache
from collections.abc import Iterator
from dataclasses import replace

from qfuse.tools.tblgen.emit_ops import identifier
from qfuse.tools.tblgen.records import Trait
from qfuse.tools.tblgen.rules import OpPattern, Rule, Rules, Variable
from qfuse.tools.tblgen.source import Call, Imports, SpecError


def emit_rules(spec: Rules) -> Iterator[str]:
    imports = Imports()
    body: list[str] = []
    unconditional: dict[tuple[str, ...], Rule] = {}
    for rule in spec.rules:
        if next(other for other in spec.rules if other.name == rule.name) is not rule:
            raise SpecError(rule.origin, f"rule '{rule.name}' is declared twice")
        for index, pattern in enumerate(_operand_orders(rule.match)):
            matcher = _Matcher(rule, imports)
            matcher.match(pattern, "root")
            for tests in ((pattern.definition.name,), (pattern.definition.name, *matcher.tests)):
                if unconditional.get(tests, rule) is not rule:
                    raise SpecError(rule.origin, f"rule '{rule.name}' is hidden by '{unconditional[tests].name}'")
            if not rule.when:
                unconditional[pattern.definition.name, *matcher.tests] = rule
            body += matcher.function(rule.name + (f"_swapped{index}" if index else ""))
    yield from ["from qfuse import ir", *imports.lines(), "", "PATTERNS = ir.Patterns()", *body]


def _operand_orders(pattern: OpPattern) -> Iterator[OpPattern]:
    choices = [list(_operand_orders(node)) if isinstance(node, OpPattern) else [node] for node in pattern.operands]
    for operands in itertools.product(*choices):
        yield replace(pattern, operands=operands)
        if Trait.COMMUTATIVE in pattern.definition.traits and operands != operands[::-1]:
            yield replace(pattern, operands=operands[::-1])


class _Matcher:
    """The statements of one matcher function."""

    def __init__(self, rule: Rule, imports: Imports) -> None:
        self._rule, self._imports = rule, imports
        self._bound: dict[str, str] = {}
        self.tests: list[str] = []

    def function(self, name: str) -> list[str]:
        origin = self._rule.origin
        root = self._class(self._rule.match)
        conditions = [*self.tests, *(self._call(call) for call in self._rule.when)]
        return [
            f"\n\n# {origin}: {linecache.getline(origin.file, origin.line).strip()}",
            f"@PATTERNS.on({root})",
            f"def {name}(root: {root}, rewriter: ir.Rewriter) -> ir.Replacement:",
            *(f"    if not ({condition}):\n        return None" for condition in conditions),
            f"    return {self._expression(self._rule.to)}",
        ]

    def match(self, pattern: OpPattern, op: str) -> None:
        if pattern.binding:
            self._bind(pattern.binding, op)
        for name, node in self._fields(pattern).items():
            member = f"{op}.{identifier(name)}"
            if isinstance(node, OpPattern):
                producer = member.replace(".", "_")
                self.tests.append(f"isinstance({producer} := {member}.owner, {self._class(node)})")
                self.match(node, producer)
            elif isinstance(node, Variable):
                self._bind(node, member)
            else:
                self.tests.append(f"{member} == {node!r}")

    def _bind(self, variable: Variable, expression: str) -> None:
        if variable.path != "_" and self._bound.setdefault(variable.path, expression) != expression:
            self.tests.append(f"{expression} == {self._bound[variable.path]}")

    def _fields(self, pattern: OpPattern) -> dict[str, object]:
        """Operands and attributes by name. A pattern may leave all operands out."""
        op = pattern.definition
        if len(pattern.operands) not in (0, len(op.operands)):
            raise SpecError(self._rule.origin, f"'{op.name}' has {len(op.operands)} operands")
        for name in pattern.attrs.keys() - {*op.attrs, "type"}:
            raise SpecError(self._rule.origin, f"'{op.name}' has no attribute '{name}'")
        return dict(zip(op.operands, pattern.operands, strict=False)) | dict(pattern.attrs)

    def _class(self, pattern: OpPattern) -> str:
        return self._imports.name(pattern.module, pattern.class_name)

    def _call(self, call: Call, *leading: str) -> str:
        arguments = [*leading, *map(self._expression, call.arguments)]
        return f"{self._imports.function(call.function)}({', '.join(arguments)})"

    def _expression(self, node: object) -> str:
        match node:
            case Variable(path):
                name, dot, members = path.partition(".")
                if name not in self._bound:
                    raise SpecError(self._rule.origin, f"variable '{name}' is not bound by the match")
                return self._bound[name] + dot + members
            case Call():
                return self._call(node, "rewriter")
            case OpPattern():
                return self._build(node)
            case tuple():
                return f"({''.join(f'{self._expression(item)}, ' for item in node)})"
        return repr(node)

    def _build(self, pattern: OpPattern) -> str:
        op = pattern.definition
        fields = {name: self._expression(node) for name, node in self._fields(pattern).items()}
        for name in (*op.operands, *(name for name, kind in op.attrs.items() if not kind.optional)):
            if name not in fields:
                raise SpecError(self._rule.origin, f"'{op.name}' needs '{name}' to be built")
        result_type = fields.pop("type", "root.results[0].type")
        arguments = [
            f"{identifier(name)}={f'rewriter.converted({value})' if name in op.operands else value}"
            for name, value in fields.items()
        ]
        arguments += [
            f"{name}_type=rewriter.converted_type({result_type})"
            for name, slot in op.results.items()
            if not slot.inferred
        ]
        return f"rewriter.value({self._class(pattern)}({', '.join(arguments)}))"
