"""Makes a lookup in a table that the model widens read the narrow table, and widen only what it finds."""

from qfuse import ir
from qfuse.dialects.arith.trace import Scalar
from qfuse.dialects.hlo.weights import is_deferred
from qfuse.dialects.linalg.builders import at
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.transforms.legalize.hlo.contractions import NarrowForm, narrow_weights


def read_tables_as_stored(function: ir.Operation) -> None:
    for wide in dict.fromkeys(op.operands[0] for op in function.walk() if isinstance(op, tensor.ExtractOp)):
        if isinstance(wide.owner, ir.Operation) and is_deferred(wide):
            table = narrow_weights(ir.Builder.before(wide.owner), wide)
            for op in [op for op in wide.users if isinstance(op, tensor.ExtractOp)]:
                op.replace_with([_entry(op, table)])


def _entry(op: tensor.ExtractOp, table: NarrowForm) -> ir.Value:
    builder = ir.Builder.before(op)

    def read(part: ir.Value) -> Scalar:
        """A zero point or a scale serves a run of entries along each axis, or all of them."""
        axes = zip(op.indices, table.stored.shape, part.shape, strict=True)
        indices = [_run(Scalar(builder, index), size, count) for index, size, count in axes]
        return at(Scalar(builder, part), *indices)

    stored = at(Scalar(builder, table.stored), *(Scalar(builder, index) for index in op.indices))
    return table.element(stored, op.result.type, *map(read, table.sides.values())).value


def _run(index: Scalar, size: int, count: int) -> Scalar | int:
    return 0 if count == 1 else index if count == size else index / (size // count)
