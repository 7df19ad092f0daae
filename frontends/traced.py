"""What the GraphDef and ONNX frontends share: a function that is built node by node.

An op on constants is folded at once. So shape arithmetic leaves nothing behind, and a node that needs a shape or an
axis finds a constant. That constant may have free sizes among its numbers.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from qfuse import ir
from qfuse.backends.interpreter.evaluator import Evaluator
from qfuse.dialects.arrays.tensor import Tensor, check_shape
from qfuse.dialects.builtin import ops_gen as builtin
from qfuse.dialects.func import interface
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.hlo import mhlo_ops_gen as mhlo
from qfuse.dialects.hlo.weights import widens_many
from qfuse.frontends.bfloat16 import is_bfloat16, widen_bfloat16
from qfuse.frontends.sizes import InputSizes
from qfuse.ir import limits
from qfuse.transforms.common.signatures import update_signature
from qfuse.transforms.shapes.arithmetic import fold_sizes

# An op is folded if none of its tensors has more elements than this, or than its operands take up in memory.
_SMALL = 1 << 16
_MOST_STEPS = 64


class TracedFunction(ir.Builder):
    def __init__(self, file: str, sizes: InputSizes) -> None:
        super().__init__(ir.Block(), location=ir.Location(file))
        self._function = func.FuncOp(sym_name="main", function_type=ir.FunctionType((), ()), body=ir.Region(self.block))
        self._function.location = self.location
        self._inputs: list[ir.Dictionary] = []
        self.sizes = sizes

    def value(self, op: ir.Operation) -> ir.Value:
        result = super().value(op)
        if not op.regions:
            ir.verify(op)
        operands = [constant for value in op.operands if (constant := value.constant) is not None]
        if op.has(ir.Trait.CONSTANT):
            return result
        if len(operands) == len(op.operands):
            arrays = Evaluator().apply(op, operands) if _is_worth_folding(op, operands) else None
        elif _gives_marked_size(op):
            arrays = [Evaluator().evaluate(result)]
        else:
            arrays = fold_sizes(op) if self.sizes.unknowns.typical else None
        if arrays is None:
            return result
        op.erase()
        return Tensor.of(self, arrays[0], result.shaped.element).value

    def add_input(self, name: str, declared: Sequence[int], element: ir.Type, names: Sequence[str] = ()) -> Tensor:
        """`declared` has -1 for each free size, and `names` the model's names for those."""
        given = self.sizes.given()
        if given is not None and not interface.admits(declared, given):
            raise ir.Error(f"its shape is {list(declared)}, and cannot be {list(given)}", self.location)
        check_shape(shape := self.sizes.add(name, declared, names), self.location)
        self._inputs.append(interface.port(name, declared))
        return Tensor(self, self.block.add_argument(ir.TensorType(shape, element)))

    def add_argument(self, name: str, type: ir.ShapedType) -> Tensor:
        """An input whose sizes follow from those of others."""
        self.sizes.add(name, [1] * type.rank)
        self._inputs.append(interface.port(name, [size if ir.is_fixed(size) else -1 for size in type.shape]))
        return Tensor(self, self.block.add_argument(type))

    @contextlib.contextmanager
    def at(self, place: str) -> Iterator[None]:
        """Ops and errors get this place."""
        outer, self.location = self.location, self.location._replace(name=place)
        with ir.labelling_failures(self.location):
            yield
        self.location = outer

    def module(self, outputs: Sequence[tuple[str, Tensor]], free: Sequence[Sequence[int]] = ()) -> ir.Operation:
        """`free` has the declared shape of each output, if any are known."""
        if not outputs:
            raise ir.Error("the model has no outputs", self.location)
        self.add(func.ReturnOp([output.value for _, output in outputs]))
        function = self._function
        function.arg_attrs = tuple(self._inputs)
        function.res_attrs = tuple(
            interface.port(name, interface.free_shape(output.shape, declared))
            for (name, output), declared in zip(outputs, free or [()] * len(outputs), strict=True)
        )
        update_signature(function)
        module = builtin.ModuleOp(body=ir.Region(ir.Block()))
        module.body.block.insert(function)
        ir.erase_dead_ops(function)
        widen_bfloat16(module)
        ir.verify(module)
        return module


def _gives_marked_size(op: ir.Operation) -> bool:
    """Whether it makes an integer of constant floats. Quantizers also put marks on those from which sizes are made."""
    if not (isinstance(op, mhlo.ConvertOp) and op.result.shaped.element in (ir.I32, ir.I64)):
        return False
    behind = [op.result]
    for value in behind:
        is_small = isinstance(type := value.type, ir.ShapedType) and type.is_fixed and type.size <= limits.RANK
        if len(behind) > _MOST_STEPS or not is_small:
            return False
        if not isinstance(value.owner, ir.Operation) or value.owner.regions:
            return False
        if not value.owner.operands and value.constant is None:
            return False
        behind += value.owner.operands
    return True


def _is_worth_folding(op: ir.Operation, operands: Sequence[ir.Array]) -> bool:
    """Casts between quantized and float values stay, as later passes read the quantization from them.

    So do those that widen many weights.
    """
    if not op.name.startswith("mhlo.") or isinstance(op, mhlo.CustomCallOp) or not op.results[0].shaped.is_fixed:
        return False
    if widens_many(op) or any(
        isinstance(value.shaped.element, ir.QuantizedType) for value in (*op.operands, *op.results)
    ):
        return False
    if any(map(is_bfloat16, (*op.operands, *op.results))):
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


# It gives a tensor or a sequence of them, with None for an output that it does not compute.
Handler = Callable[..., Any]
HandlerT = TypeVar("HandlerT", bound=Handler)


class Operators(dict[str, Handler]):
    """For each operator's name, the function that builds it: inputs by position, attributes by keyword."""

    def of(self, *names: str) -> Callable[[HandlerT], HandlerT]:
        def register(handler: HandlerT) -> HandlerT:
            self.update(dict.fromkeys(names, handler))
            return handler

        return register
