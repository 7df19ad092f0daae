"""Random small programs in the shape of a rule's pattern. Few are valid, so callers draw many."""

import contextlib
import importlib

import numpy as np

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.func import ops_gen as func
from qfuse.ir.verifier import admits
from qfuse.tools.tblgen.records import Arity, TypeSet
from qfuse.tools.tblgen.rules import Const, OneOf, OpPattern, Typed, Variable, _

QUANTIZED = [(ir.I8, 0.5, 3), (ir.I8, 0.3, -7), (ir.UI8, 0.25, 128), (ir.I32, 0.01, 0)]
ELEMENTS = [ir.I1, ir.I8, ir.UI8, ir.I16, ir.I32, ir.I64, ir.F32, ir.F64]
ELEMENTS += [ir.QuantizedType(storage, ir.F32, (scale,), (zero,)) for storage, scale, zero in QUANTIZED]
SHAPES = [(), (1,), (6,), (2, 3), (3, 2), (3, 3), (1, 3)]
TYPES = [*ELEMENTS[:8], ir.INDEX, *(ir.TensorType(shape, element) for shape in SHAPES for element in ELEMENTS)]
ATTEMPTS = 20


def random_array(type, random):
    """Ordinary numbers, with the extreme ones among them."""
    element, shape = ir.element_type(type), getattr(type, "shape", ())
    if isinstance(element, ir.FloatType):
        ordinary, extreme = random.normal(0, 20, shape), [0.0, -0.0, 0.5, np.inf, -np.inf, np.nan]
    else:
        low, high = (0, 1) if element == ir.I1 else getattr(element, "limits", ir.I64.limits)
        ordinary, extreme = random.integers(low, high, shape, endpoint=True), [low, high, 0, 1]
    return np.where(random.random(shape) < 0.3, random.choice(extreme, shape), ordinary).astype(element.dtype)


class RandomMatch:
    """`function` gives the results of the pattern's root, unless making it raises an `ir.Error`."""

    def __init__(self, pattern, random):
        self._random, self._builder, self._bound = random, ir.Builder(ir.Block()), {}
        # Most ops want their operands alike, so each type is like one that came before.
        self._types = []
        results, block = self._op(pattern).results, self._builder.block
        self._builder.add(func.ReturnOp(results))
        type = ir.FunctionType(*(tuple(value.type for value in values) for values in (block.arguments, results)))
        self.function = func.FuncOp(sym_name="match", function_type=type, body=ir.Region(block))

    def _pick(self, choices):
        return choices[self._random.integers(len(choices))]

    def _type(self, *sets):
        choices = [type for type in TYPES if all(admits(types, type) for types in sets)]
        if not choices:
            raise ir.Error("no type fits")
        like = self._pick(self._types or choices)
        for part in (ir.element_type, lambda type: getattr(type, "shape", None)):
            if self._random.random() < 0.75:
                choices = [type for type in choices if part(type) == part(like)] or choices
        self._types.append(self._pick(choices))
        return self._types[-1]

    def _constant(self, type, number=None):
        array = random_array(type, self._random) if number is None else np.array(number).astype(type.dtype)
        return ir.DenseElements(type, array) if isinstance(type, ir.ShapedType) else ir.scalar_attribute(array, type)

    def _operand(self, node, *sets):
        match node:
            case OpPattern():
                return self._op(node, *sets).results[0]
            case Typed(operand, type):
                return self._operand(operand, *sets, *[type] * isinstance(type, TypeSet))
            case Variable(path):
                if path == "_" or path not in self._bound:
                    self._bound[path] = self._builder.block.add_argument(self._type(*sets))
                return self._bound[path]
        number = node.value if isinstance(node, Const) else node
        attribute = self._constant(self._type(*sets), None if isinstance(number, Variable) else number)
        return self._builder.value(arith.ConstantOp(value=attribute))

    def _attribute(self, node, kind):
        if isinstance(node, OneOf):
            return self._pick(node.values)
        if kind.admits(node):
            return node
        if kind.storage in ("elements", "any"):
            return None if kind.optional else self._constant(self._type())
        order = tuple(self._random.permutation(self._pick([1, 2])).tolist())
        literals = [literal for literal in (*kind.cases, False, True, -1, 0, 1, 2, 0.5, order) if kind.admits(literal)]
        return self._pick(literals if literals and kind.storage != "flags" else [kind.default])

    def _op(self, pattern, *sets):
        definition, cls = pattern.definition, getattr(importlib.import_module(pattern.module), pattern.class_name)
        nodes = dict(zip(definition.operands, pattern.operands, strict=False)) | dict(pattern.fields)
        groups = [
            [self._operand(_, slot.types) for _count in range(self._pick([1, 2]))]
            if slot.arity is Arity.VARIADIC
            else [self._operand(node, slot.types) for node in [nodes.get(name, _)] if node is not None]
            for name, slot in definition.operands.items()
        ]
        sets += (nodes["type"],) if isinstance(nodes.get("type"), TypeSet) else ()
        for _attempt in range(ATTEMPTS):
            attrs = {name: self._attribute(nodes.get(name, _), kind) for name, kind in definition.attrs.items()}
            types = [None if slot.inferred else self._type(slot.types, *sets) for slot in definition.results.values()]
            op = cls.__new__(cls)
            op.build(groups, types, attrs, [None] * len(definition.regions))
            self._builder.add(op)
            with contextlib.suppress(ir.Error):
                ir.verify(op)
                return op
            op.erase()
        raise ir.Error(f"no valid '{definition.name}' was drawn")
