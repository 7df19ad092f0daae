"""What the GraphDef and ONNX frontends share: a function that is built node by node.

An op on constants is folded at once. So shape arithmetic leaves nothing behind, and a node that needs a shape or an
axis finds a constant. Shapes are static, unless the function is given a capacity, and with it a length.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from qfuse import ir
from qfuse.backends.interpreter.evaluator import Evaluator
from qfuse.dialects.arrays.length import Length
from qfuse.dialects.arrays.movement import cut
from qfuse.dialects.arrays.tensor import Tensor, check_shape
from qfuse.dialects.builtin import ops_gen as builtin
from qfuse.dialects.func import interface
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.shapes import is_static, takes_any_length
from qfuse.dialects.shaped import Slice
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.dialects.tensor.builders import empty
from qfuse.dialects.tensor.length import add_length, greatest_shape, sizes_for
from qfuse.frontends.lengths import fold_sizes
from qfuse.transforms.common.signatures import update_signature

# An op is folded if none of its tensors has more elements than this, or than its operands take up in memory.
_SMALL = 1 << 16


class TracedFunction(ir.Builder):
    def __init__(self, file: str, capacity: int | None = None) -> None:
        super().__init__(ir.Block(), location=ir.Location(file))
        self._function = func.FuncOp(sym_name="main", function_type=ir.FunctionType((), ()), body=ir.Region(self.block))
        self._function.location = self.location
        self._inputs: list[ir.Dictionary] = []
        self._has_guessed, self._has_length = False, bool(capacity)
        # The arguments that have the length, each with the part of it that counts.
        self._padded: dict[ir.Value, ir.Value] = {}
        if capacity:
            add_length(self._function, capacity)
            self._inputs += interface.named(["length"])

    def value(self, op: ir.Operation) -> ir.Value:
        result = super().value(op)
        if not op.regions:
            ir.verify(op)
        operands = [constant for value in op.operands if (constant := value.constant) is not None]
        if len(operands) < len(op.operands):
            return self._with_length(op) if self._has_length and op.name.startswith("mhlo.") else result
        if op.has(ir.Trait.CONSTANT) or not _is_worth_folding(op, operands):
            return result
        (array,) = Evaluator().apply(op, operands)
        op.erase()
        return Tensor.of(self, array, result.shaped.element).value

    def _with_length(self, op: ir.Operation) -> ir.Value:
        (result,) = op.results
        if not (is_static(op) or takes_any_length(op)):
            raise interface.NeedsFixedLength(f"'{op.name}' needs static shapes", self.location)
        if (sizes := fold_sizes(op, self._function)) is None:
            return result
        op.erase()
        return Tensor.of_sizes(self, sizes, result.shaped.element).value

    def add_input(
        self,
        name: str,
        declared: Sequence[int],
        given: Sequence[int] | None,
        element: ir.Type,
        length_axes: Sequence[int] = (),
    ) -> Tensor:
        """`declared` has -1 for each free size, which is taken as 1 unless a shape is `given`."""
        shape = tuple(1 if size < 0 else size for size in declared) if given is None else tuple(given)
        if len(shape) != len(declared) or any(size not in (-1, own) for size, own in zip(declared, shape, strict=True)):
            raise ir.Error(f"its shape is {list(declared)}, and cannot be {list(shape)}", self.location)
        attributes: dict[str, ir.Attribute] = {interface.NAME: ir.StringAttr(name)}
        if -1 in declared:
            self._has_guessed = given is None
            attributes[interface.FREE_SHAPE] = ir.DenseArray(ir.I64, tuple(declared))
        if length_axes:
            attributes[interface.LENGTH_AXES] = ir.DenseArray(ir.I64, tuple(length_axes))
        self._inputs.append(ir.Dictionary.of(attributes))
        argument = Tensor(self, self.block.add_argument(ir.TensorType(shape, element)))
        if not (self._has_length and length_axes):
            check_shape(shape, self.location)
            return argument
        length: Any = Length(self._function)
        part = cut(argument, [slice(length if axis in length_axes else None) for axis in range(len(shape))])
        self._padded[argument.value] = part.value
        return part

    def _output(self, name: str, value: ir.Value, declared: Sequence[int]) -> tuple[ir.Value, ir.Dictionary]:
        attributes: dict[str, ir.Attribute] = {interface.NAME: ir.StringAttr(name)}
        if axes := tuple(axis for axis, size in enumerate(value.shape) if size == ir.DYNAMIC):
            attributes[interface.LENGTH_AXES] = ir.DenseArray(ir.I64, axes)
            whole, rank = empty(self, greatest_shape(value), value.shaped.element), len(value.shape)
            box = Slice([0] * rank, sizes_for(self, value.shape), [1] * rank)
            value = self.value(tensor.InsertSliceOp(value, whole, **box.arguments()))
        if -1 in declared and len(declared) == len(value.shape):
            sizes = (size if size < 0 else own for size, own in zip(declared, value.shape, strict=True))
            attributes[interface.FREE_SHAPE] = ir.DenseArray(ir.I64, tuple(sizes))
        return value, ir.Dictionary.of(attributes)

    def given_shapes(self, shapes: Sequence[Sequence[int]] | None, count: int) -> Sequence[Sequence[int] | None]:
        if shapes is not None and len(shapes) != count:
            raise ir.Error(f"the model has {count} inputs, but {len(shapes)} shapes are given", self.location)
        return shapes or [None] * count

    @contextlib.contextmanager
    def at(self, place: str) -> Iterator[None]:
        """Ops and errors get this place."""
        outer, self.location = self.location, self.location._replace(name=place)
        try:
            with ir.labelling_failures(self.location):
                yield
        except ir.Error as error:
            if not self._has_guessed or "unsupported" in error.message:
                raise
            hint = "(free sizes are 1 unless `input_shapes` says otherwise)"
            raise ir.Error(f"{error.message} {hint}", error.location) from None
        self.location = outer

    def module(self, outputs: Sequence[tuple[str, Tensor]], free: Sequence[Sequence[int]] = ()) -> ir.Operation:
        """`free` has the declared shape of each output, if any are known."""
        if not outputs:
            raise ir.Error("the model has no outputs", self.location)
        results = [
            self._output(name, output.value, declared)
            for (name, output), declared in zip(outputs, free or [()] * len(outputs), strict=True)
        ]
        self.add(func.ReturnOp([value for value, _ in results]))
        # The capacity is final only now.
        for argument, part in self._padded.items():
            argument.type = ir.TensorType(greatest_shape(part), part.shaped.element)
        function = self._function
        function.arg_attrs, function.res_attrs = tuple(self._inputs), tuple(attributes for _, attributes in results)
        update_signature(function)
        module = builtin.ModuleOp(body=ir.Region(ir.Block()))
        module.body.block.insert(function)
        ir.erase_dead_ops(function)
        ir.verify(module)
        return module


def _is_worth_folding(op: ir.Operation, operands: Sequence[ir.Array]) -> bool:
    """Casts between quantized and float values stay, as later passes read the quantization from them."""
    if not op.name.startswith("mhlo.") or isinstance(op, mhlo.CustomCallOp):
        return False
    if any(isinstance(value.shaped.element, ir.QuantizedType) for value in (*op.operands, *op.results)):
        return False
    stored = sum(ir.compact(array).size for array in dict(zip(op.operands, operands, strict=True)).values())
    return max(value.shaped.size for value in (*op.operands, *op.results)) <= max(_SMALL, stored)


def dependency_order(wanted: Iterable[str], inputs_of: Callable[[str], Iterable[str]], file: str) -> list[str]:
    """The wanted names and all that they need, each after its inputs."""
    done: dict[str, None] = {}
    path: dict[str, Iterator[str]] = {}
    for root in wanted:
        if root not in done:
            path[root] = iter(inputs_of(root))
        while path:
            name = next(reversed(path))
            needed = next((each for each in path[name] if each not in done), None)
            if needed is None:
                done[path.popitem()[0]] = None
            elif needed in path:
                raise ir.Error(f"the graph has a cycle through {needed!r}", ir.Location(file))
            else:
                path[needed] = iter(inputs_of(needed))
    return list(done)


Handler = Callable[..., Tensor | Sequence[Tensor]]
HandlerT = TypeVar("HandlerT", bound=Handler)


class Operators(dict[str, Handler]):
    """For each operator's name, the function that builds it: inputs by position, attributes by keyword."""

    def of(self, *names: str) -> Callable[[HandlerT], HandlerT]:
        def register(handler: HandlerT) -> HandlerT:
            self.update(dict.fromkeys(names, handler))
            return handler

        return register
