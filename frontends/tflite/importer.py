"""The bytes of a .tflite file in, a verified module of tfl ops out."""

import struct
from collections.abc import Sequence

import tflite

from qfuse import ir
from qfuse.dialects.builtin import ops_gen as builtin
from qfuse.dialects.func import interface
from qfuse.dialects.func import ops_gen as func
from qfuse.dialects.tfl import ops_gen as tfl
from qfuse.frontends.options import ImportOptions
from qfuse.frontends.tflite.operators import op_class, operator_name, read_options
from qfuse.frontends.tflite.tensors import tensor_contents, tensor_name, tensor_type

Port = tuple[str, int]


def recognizes(data: bytes) -> bool:
    return data[4:8] == b"TFL3"


def import_model(data: bytes, file: str, options: ImportOptions) -> ir.Operation:
    try:
        function = _Importer(data, file, options.entry).function(options.outputs)
    except (struct.error, ValueError, TypeError, OverflowError) as error:
        # The schema bindings follow offsets unchecked, and fail in these ways on one that leaves the file.
        raise ir.Error("the .tflite file is damaged or cut short", ir.Location(file)) from error
    module = builtin.ModuleOp(body=ir.Region(ir.Block()))
    module.body.block.insert(function)
    ir.verify(module)
    return module


class _Importer:
    def __init__(self, data: bytes, file: str, entry: str | None) -> None:
        self._data, self._location = data, ir.Location(file)
        self._model = tflite.Model.GetRootAs(data)
        self._signature = self._find_signature(entry)
        subgraph = self._signature.SubgraphIndex() if self._signature else 0
        self._graph = self._model.Subgraphs(self._checked(subgraph, self._model.SubgraphsLength(), "subgraph"))
        self._builder = ir.Builder(ir.Block(), location=self._location)
        self._values: dict[int, ir.Value] = {}

    def function(self, wanted: Sequence[str] | None) -> func.FuncOp:
        graph = self._graph
        operators = [graph.Operators(index) for index in range(graph.OperatorsLength())]
        classes = self._op_classes(operators)
        inputs, outputs = self._ports("Inputs"), self._ports("Outputs")
        for _, index in inputs:
            self._define(index, self._builder.block.add_argument(self._type(index)))
        for position, (operator, cls) in enumerate(zip(operators, classes, strict=True)):
            self._add_operator(position, operator, cls)
        if wanted is not None:
            known = {tensor_name(graph.Tensors(index)): index for index in range(graph.TensorsLength())} | dict(outputs)
            if missing := [name for name in wanted if name not in known]:
                raise ir.Error(f"the model has no tensor named {', '.join(map(repr, missing))}", self._location)
            outputs = [(name, known[name]) for name in wanted]
        results = [self._value(index) for _, index in outputs]
        self._builder.add(func.ReturnOp(results))
        block = self._builder.block
        function = func.FuncOp(
            sym_name="main",
            function_type=ir.FunctionType(
                tuple(value.type for value in block.arguments), tuple(value.type for value in results)
            ),
            arg_attrs=interface.named([name for name, _ in inputs]),
            res_attrs=interface.named([name for name, _ in outputs]),
            body=ir.Region(block),
        )
        function.location = self._location
        if self._signature:
            function.attributes[interface.UNORDERED] = ir.UNIT
        return function

    def _find_signature(self, entry: str | None) -> tflite.SignatureDef | None:
        found = map(self._model.SignatureDefs, range(self._model.SignatureDefsLength()))
        signatures = {(signature.SignatureKey() or b"").decode(errors="replace"): signature for signature in found}
        if entry is None and len(signatures) <= 1:
            return next(iter(signatures.values()), None)
        if (entry or "main") not in signatures:
            raise ir.Error(f"choose an entry from the model's signatures: {list(signatures)}", self._location)
        return signatures[entry or "main"]

    def _ports(self, side: str) -> list[Port]:
        """The names and tensors of the "Inputs" or the "Outputs"."""
        owner = self._signature or self._graph
        items = [getattr(owner, side)(index) for index in range(getattr(owner, f"{side}Length")())]
        if self._signature:
            return [((item.Name() or b"").decode(errors="replace"), item.TensorIndex()) for item in items]
        return [(tensor_name(self._tensor(index)), index) for index in items]

    def _op_classes(self, operators: Sequence[tflite.Operator]) -> list[type[ir.Operation]]:
        codes = [operator_name(self._model.OperatorCodes(index)) for index in range(self._model.OperatorCodesLength())]
        names = [codes[self._checked(operator.OpcodeIndex(), len(codes), "operator code")] for operator in operators]
        if unsupported := sorted({name for name in names if not op_class(name)}):
            raise ir.Error(f"unsupported operators: {', '.join(unsupported)}", self._location)
        return [cls for cls in map(op_class, names) if cls]

    def _add_operator(self, position: int, operator: tflite.Operator, cls: type[ir.Operation]) -> None:
        inputs = [operator.Inputs(index) for index in range(operator.InputsLength())]
        outputs = [operator.Outputs(index) for index in range(operator.OutputsLength())]
        # An index of -1 stands for an optional input that is absent.
        while inputs[-1:] == [-1]:
            inputs.pop()
        op = cls.create(list(map(self._value, inputs)), map(self._type, outputs))
        names = ", ".join(repr(tensor_name(self._tensor(index))) for index in outputs)
        op.location = self._location._replace(name=f"operator {position} ({names})")
        read_options(op, operator)
        for index, result in zip(outputs, self._builder.add(op).results, strict=True):
            self._define(index, result)

    def _checked(self, index: int, count: int, what: str) -> int:
        if not 0 <= index < count:
            raise ir.Error(f"{what} {index} does not exist; there are {count}", self._location)
        return index

    def _tensor(self, index: int) -> tflite.Tensor:
        return self._graph.Tensors(self._checked(index, self._graph.TensorsLength(), "tensor"))

    def _tensor_location(self, index: int) -> ir.Location:
        return self._location._replace(name=f"tensor {index} ({tensor_name(self._tensor(index))!r})")

    def _type(self, index: int) -> ir.TensorType:
        return tensor_type(self._tensor(index), self._tensor_location(index))

    def _define(self, index: int, value: ir.Value) -> None:
        if self._values.setdefault(index, value) is not value:
            raise ir.Error("it is written twice", self._tensor_location(index))

    def _value(self, index: int) -> ir.Value:
        if index not in self._values:
            type, location = self._type(index), self._tensor_location(index)
            contents = tensor_contents(self._model, self._data, self._tensor(index), type, location)
            if contents is None:
                raise ir.Error("it is read before anything writes it", location)
            self._values[index] = self._builder.value(tfl.PseudoConstOp(type, value=contents))
        return self._values[index]
