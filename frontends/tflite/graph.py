"""Builds the ops of subgraphs. Shapes are inferred, shape arithmetic is folded, and state becomes explicit."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from qfuse import ir
from qfuse.backends.interpreter.evaluator import Evaluator
from qfuse.dialects.scf.builders import if_else, while_loop
from qfuse.dialects.tensor.builders import only_element
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.dialects.tfl.checks import infer_shapes
from qfuse.dialects.tfl.formats import Format
from qfuse.frontends.tflite import operators
from qfuse.frontends.tflite.reader import TABLE_COST, File, Operator, Subgraph, Tensor
from qfuse.ir.groups import split_groups
from qfuse.tools.tblgen.records import Slot
from qfuse.transforms.shapes.arithmetic import fold_sizes

# Each level of WHILE and IF takes several Python frames in every pass.
_MOST_NESTED = 32
_MOST_UNROLLED = 256
# The interpreter takes these an element at a time, so each costs as much to fold as this many of another op.
_SERIAL = tfl.CumsumOp, tfl.ScatterNdOp, tfl.TopkV2Op, tfl.NonMaxSuppressionV4Op, tfl.NonMaxSuppressionV5Op
_SERIAL_COST = 2**12
_MANY_WEIGHTS = 2**17
_FILTERS = {("CONV_2D", 1), ("FULLY_CONNECTED", 1)}


@dataclass
class Variable:
    """It is an argument and a result of the function if a call reads it before it writes it."""

    # Pickles store its value under this name.
    name: str
    initial: ir.Value | None = None
    current: ir.Value | None = None


@dataclass
class Function:
    """What the subgraphs of one function share."""

    file: File
    block: ir.Block
    for_micro: bool
    # How many more elements constant folding may make.
    foldable: int
    variables: dict[Hashable, Variable] = field(default_factory=dict)
    stateful: list[Variable] = field(default_factory=list)

    def read(self, variable: Variable) -> ir.Value:
        if variable.current is None:
            assert variable.initial
            variable.current = self.block.add_argument(variable.initial.type)
            self.stateful.append(variable)
        return variable.current


def make_constant(builder: ir.Builder, array: ir.Array, element: ir.Type) -> ir.Value:
    stored = ir.DenseElements.of(array, Format(element).stored)
    return builder.value(tfl.PseudoConstOp(stored.type.with_element(element), value=stored))


def retyped(builder: ir.Builder, value: ir.Value, type: ir.Type) -> ir.Value:
    """The same bytes under another quantization."""
    if value.type == type:
        return value
    alike = isinstance(type, ir.TensorType) and (len(value.shape), value.type.dtype) == (type.rank, type.dtype)
    if not (isinstance(type, ir.TensorType) and alike and all(map(ir.agree, value.shape, type.shape))):
        raise ir.Error(f"a '{value.type}' is given where a '{type}' is needed", builder.location)
    return builder.value(tfl.ReshapeOp(value, None, type, new_shape=type.shape))


class GraphBuilder:
    def __init__(
        self, function: Function, builder: ir.Builder, graph: Subgraph, depth: int = 0, initializing: bool = False
    ) -> None:
        self._function, self._file, self._builder, self._graph = function, function.file, builder, graph
        self._depth, self._initializing = depth, initializing
        self._values: dict[Tensor, ir.Value] = {}
        self._handles: dict[Tensor, Variable] = {}
        # The float16 weights that layers read in place of these tensors.
        self._narrow: dict[Tensor, Tensor] = {}

    def build(self, inputs: Sequence[tuple[Tensor, ir.Value]]) -> None:
        for source, value in inputs:
            self._define(source, value)
        for operator in self._graph.operators:
            self._file.spend(TABLE_COST + len(operator.inputs) + len(operator.outputs))
            self._builder.location = operator.location
            if operators.is_structural(operator):
                results = _STRUCTURES[operator.name](self, operator)
            else:
                results = self._operator(operator)
            if results is not None:
                if len(results) != len(operator.outputs):
                    raise ir.Error(f"{operator.name} gives {len(results)} outputs here", operator.location)
                for output, value in zip(operator.outputs, results, strict=True):
                    self._define(output, value)

    def value(self, source: Tensor) -> ir.Value:
        if source.is_variable and (variable := self._function.variables.get(source)):
            return self._function.read(variable)
        if source not in self._values:
            if source.contents is None:
                raise source.error("it is read before anything writes it")
            self._values[source] = make_constant(self._builder, source.contents, source.element)
        return self._values[source]

    def _define(self, target: Tensor, value: ir.Value) -> None:
        if target in self._values:
            raise target.error("it is written twice")
        type = value.shaped.with_element(target.element)
        self._values[target] = retyped(self._builder, value, type)

    def _operator(self, operator: Operator) -> Sequence[ir.Value]:
        cls = operators.op_class(operator)
        sources = [self._narrow.get(each, each) for each in operators.operands(operator)]
        assert cls
        states = self._states(operator, sources, operators.STATEFUL[cls][1]) if cls in operators.STATEFUL else []
        targets = [*operator.outputs, *states]
        op = cls.create(list(map(self.value, sources)), [ir.TensorType((), target.element) for target in targets])
        op.location = operator.location
        if not (_fits(sources, cls.DEFINITION.operands) and _fits(targets, cls.DEFINITION.results)):
            raise op.error(f"cannot have {len(operator.inputs)} inputs and {len(operator.outputs)} outputs")
        operators.set_attributes(self._file, operator, op, self._function.for_micro)
        for result, shape in zip(op.results, infer_shapes(op), strict=True):
            result.type = ir.TensorType(shape, result.shaped.element)
        self._builder.add(op)
        results = [
            value if value.shaped.size else make_constant(self._builder, np.empty(value.shape), value.shaped.element)
            for value in (None if self._keeps_narrow(operator) else self._folded(op)) or op.results
        ]
        for state, value in zip(states, results[len(operator.outputs) :], strict=True):
            self._function.variables[state].current = value
        return results[: len(operator.outputs)]

    def _keeps_narrow(self, operator: Operator) -> bool:
        """Notes a DEQUANTIZE of many float16 weights, if its layers can widen them as they load them."""
        source, readers = operators.operands(operator)[0], self._graph.readers[result := operator.outputs[0]]
        if operator.name != "DEQUANTIZE" or source.element != ir.F16 or not readers or readers - _FILTERS:
            return False
        if (weights := self.value(source).constant) is not None and weights.size >= _MANY_WEIGHTS:
            self._narrow[result] = source
        return result in self._narrow

    def _folded(self, op: ir.Operation) -> list[ir.Value] | None:
        """Windows are left alone, because their work is not bounded by the size of their operands."""
        operands = [value.constant for value in op.operands]
        if isinstance(op, tfl.ShapeOp | tfl.RankOp):
            sizes = op.input.shape if isinstance(op, tfl.ShapeOp) else len(op.input.shape)
            return [make_constant(self._builder, np.array(sizes), op.output.shaped.element)]
        known = [array for array in operands if array is not None]
        size = sum(value.shaped.size for value in (*op.operands, *op.results))
        size *= _SERIAL_COST if isinstance(op, _SERIAL) or getattr(op, "use_regular_nms", False) else 1
        if len(known) < len(operands) or "padding" in op.attributes or not ir.is_fixed(size):
            arrays = fold_sizes(op)
        elif size <= self._function.foldable:
            self._function.foldable -= size
            arrays = Evaluator().apply(op, known)
        else:
            return None
        if arrays is None:
            return None
        return [
            make_constant(self._builder, array, old.shaped.element)
            for array, old in zip(arrays, op.results, strict=True)
        ]

    def _states(self, operator: Operator, sources: Sequence[Tensor], places: range) -> list[Tensor]:
        """They start at zero, with a row for each sample of the batch."""
        self._require_top_level(operator)
        states = list(sources[places.start : places.stop])
        variables = {state for state in states if state.is_variable}
        if len(variables) != len(places) or self.value(sources[0]).shaped.rank < 2:
            message = f"needs an input of rank 2 or more, and {len(places)} variable tensor(s)"
            raise ir.Error(f"{operator.name} {message}", operator.location)
        batch = int(self.value(sources[0]).shape[bool(operators.option(self._file, operator, "time_major"))])
        for state in states:
            element = state.element
            zero = element.zero_points[0] if isinstance(element, ir.QuantizedType) else 0
            zeros = np.broadcast_to(np.array(zero, element.dtype), state.checked_shape((batch, *state.shape[-1:])))
            variable = Variable(f"#{state.index}", make_constant(self._builder, zeros, element))
            self._function.variables.setdefault(state, variable)
        return states

    def _require_top_level(self, operator: Operator) -> None:
        if self._depth > self._initializing:
            raise ir.Error(f"{operator.name} is not supported inside WHILE, IF or a composite", operator.location)

    def _handle(self, operator: Operator) -> None:
        self._require_top_level(operator)
        key = tuple(
            self._file.text(operators.option(self._file, operator, name)) for name in ("container", "shared_name")
        )
        variable = self._function.variables.setdefault(key, Variable("/".join(filter(None, key))))
        self._handles.update(dict.fromkeys(operator.outputs, variable))

    def _variable(self, operator: Operator, count: int) -> Variable:
        sources = operators.operands(operator)
        if len(sources) != count or sources[0] not in self._handles:
            raise ir.Error(f"{operator.name} needs {count} inputs, the first from a VAR_HANDLE", operator.location)
        return self._handles[sources[0]]

    def _read(self, operator: Operator) -> list[ir.Value]:
        variable = self._variable(operator, 1)
        if self._initializing and variable.initial:
            return [variable.initial]
        if self._initializing or not (variable.current or variable.initial):
            raise ir.Error("a variable is read before anything assigns it", operator.location)
        return [self._function.read(variable)]

    def _assign(self, operator: Operator) -> list[ir.Value]:
        variable, value = self._variable(operator, 2), self.value(operators.operands(operator)[1])
        if not self._initializing:
            variable.current = value
        elif value.constant is None or variable.current:
            raise ir.Error("a variable's first value must be a constant, given before its use", operator.location)
        else:
            variable.initial = value
        return []

    def _call(
        self, builder: ir.Builder, graph: Subgraph, arguments: Sequence[ir.Value], initializing: bool = False
    ) -> list[ir.Value]:
        if self._depth >= _MOST_NESTED:
            raise ir.Error(f"subgraphs call each other in a cycle, or more than {_MOST_NESTED} deep", builder.location)
        if len(arguments) != len(graph.inputs):
            raise ir.Error(
                f"subgraph {graph.index} takes {len(graph.inputs)} inputs, not {len(arguments)}", builder.location
            )
        self._file.spend(TABLE_COST + len(graph.inputs) + len(graph.outputs))
        inner = GraphBuilder(self._function, builder, graph, self._depth + 1, initializing)
        inner.build(list(zip(graph.inputs, arguments, strict=True)))
        return list(map(inner.value, graph.outputs))

    def _call_once(self, operator: Operator) -> list[ir.Value]:
        self._require_top_level(operator)
        self._call(self._builder, operators.subgraphs(self._file, operator)[0], [], initializing=True)
        return []

    def _composite(self, operator: Operator) -> list[ir.Value]:
        values = list(map(self.value, operators.operands(operator)))
        return self._call(self._builder, operators.subgraphs(self._file, operator)[0], values)

    def _densify(self, operator: Operator) -> list[ir.Value]:
        """The reader has done the work. Folding may take what it would if the file held the whole tensors."""
        values = list(map(self.value, operators.operands(operator)))
        self._function.foldable += sum(2 * value.constant.size for value in values if value.constant is not None)
        return values

    def _branch(self, operator: Operator) -> Sequence[ir.Value]:
        values, types = list(map(self.value, operators.operands(operator))), list[ir.Type]()
        then, otherwise = operators.subgraphs(self._file, operator)

        def first(builder: ir.Builder) -> list[ir.Value]:
            results = self._call(builder, then, values[1:])
            types.extend(result.type for result in results)
            return results

        def second(builder: ir.Builder) -> list[ir.Value]:
            return _conform(builder, self._call(builder, otherwise, values[1:]), types)

        return if_else(self._builder, _truth(self._builder, values[:1]), first, second)

    def _loop(self, operator: Operator) -> Sequence[ir.Value]:
        inits = list(map(self.value, operators.operands(operator)))
        condition, body = operators.subgraphs(self._file, operator)
        if any(map(_slices_by_computed_bounds, body.operators)):
            return self._unrolled(condition, body, inits)
        return while_loop(
            self._builder,
            inits,
            lambda builder, *values: _truth(builder, self._call(builder, condition, values)),
            lambda builder, *values: _conform(
                builder, self._call(builder, body, values), [init.type for init in inits]
            ),
        )

    def _unrolled(self, condition: Subgraph, body: Subgraph, values: list[ir.Value]) -> list[ir.Value]:
        """With the counter a constant in each step, so are the shapes that depend on it."""
        location = self._builder.location
        for _ in range(_MOST_UNROLLED + 1):
            truth = self._call(self._builder, condition, values)
            if len(truth) != 1 or truth[0].constant is None:
                break
            if not truth[0].constant.all():
                return values
            values = self._call(self._builder, body, values)
        raise ir.Error(f"a WHILE that slices by its counter needs a fixed count of at most {_MOST_UNROLLED}", location)


def _slices_by_computed_bounds(operator: Operator) -> bool:
    """Keras writes a step of a recurrent layer into its sequence this way."""
    bounds = filter(None, operator.inputs[1:])
    return operator.name in ("SLICE", "STRIDED_SLICE") and any(bound.contents is None for bound in bounds)


def _fits(tensors: Sequence[Tensor], slots: Mapping[str, Slot]) -> bool:
    try:
        return bool(split_groups(tensors, slots, None) and tensors)
    except ValueError:
        return False


def _conform(builder: ir.Builder, values: Sequence[ir.Value], types: Sequence[ir.Type]) -> list[ir.Value]:
    if len(values) != len(types):
        raise ir.Error(f"a subgraph gives {len(values)} outputs where {len(types)} are needed", builder.location)
    return [retyped(builder, value, type) for value, type in zip(values, types, strict=True)]


def _truth(builder: ir.Builder, values: Sequence[ir.Value]) -> ir.Value:
    if len(values) != 1 or (values[0].shaped.size, values[0].shaped.element) != (1, ir.I1):
        raise ir.Error("a condition must be one bool", builder.location)
    return only_element(builder, values[0]).value


_STRUCTURES: dict[str, Callable[[GraphBuilder, Operator], Sequence[ir.Value] | None]] = {
    "CALL_ONCE": GraphBuilder._call_once,
    "DENSIFY": GraphBuilder._densify,
    "STABLEHLO_COMPOSITE": GraphBuilder._composite,
    "IF": GraphBuilder._branch,
    "WHILE": GraphBuilder._loop,
    "VAR_HANDLE": GraphBuilder._handle,
    "READ_VARIABLE": GraphBuilder._read,
    "ASSIGN_VARIABLE": GraphBuilder._assign,
}
