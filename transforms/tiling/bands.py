"""Tiles chains of kernels on tensors into bands, as attributes ask. Bands compute their overlap again."""

from collections.abc import Iterable, Mapping

from qfuse import ir
from qfuse.dialects.tensor import ops_gen as tensor
from qfuse.transforms.tiling.loops import tile_and_fuse
from qfuse.transforms.tiling.nest import Nest

# On the last op of a chain: array<i64: loop, size, loop, size, ...>.
BAND = "qfuse.band"
# Unit attributes: on each earlier op of the chain, and on the last one if its bands may run at once.
IN_BAND, PARALLEL = "qfuse.in_band", "qfuse.parallel"


def mark_band(root: ir.Operation, sizes: Mapping[int, int], earlier: Iterable[ir.Operation], parallel: bool) -> None:
    root.attributes |= {BAND: ir.DenseArray(ir.I64, sum(sizes.items(), ()))} | ({PARALLEL: ir.UNIT} if parallel else {})
    for op in earlier:
        op.attributes[IN_BAND] = ir.UNIT


def tile_bands(function: ir.Operation) -> None:
    for op in [op for op in function.walk() if BAND in op.attributes]:
        tile_and_fuse(*_read_band(op), "forall" if PARALLEL in op.attributes else "for", _chain(op))
    ir.erase_dead_ops(function)
    for op in function.walk():
        for name in (BAND, IN_BAND, PARALLEL):
            op.attributes.pop(name, None)


def _read_band(op: ir.Operation) -> tuple[Nest, dict[int, int]]:
    band, root = op.attributes[BAND], Nest.of(op)
    values = band.values if isinstance(band, ir.DenseArray) and band.element == ir.I64 else ()
    if not values or len(values) % 2 or min(values[1::2]) < 1:
        raise op.error(f"expects '{BAND}' to hold a loop and a positive size")
    sizes = dict(zip(values[::2], values[1::2], strict=True))
    for loop, size in sizes.items():
        if not (root and op.results and root.partitions(loop)):
            raise op.error(f"cannot be cut into bands along loop {loop}")
        granule = root.granule(loop) or 1
        if loop not in root.sources and root.bounds[loop] % (size + -size % granule):
            raise op.error(f"needs bands of one size along loop {loop}, as no operand would give the size of the last")
    assert root
    return root, sizes


def _is_in_band(op: object) -> bool:
    """A pad goes with its source, unless it has the mark itself."""
    if isinstance(op, tensor.PadOp):
        return IN_BAND in op.attributes or _is_in_band(op.source.owner)
    return isinstance(op, ir.Operation) and IN_BAND in op.attributes and Nest.of(op) is not None


def _chain(root: ir.Operation) -> list[ir.Operation]:
    found, pending = set[ir.Operation](), [root]
    for op in pending:
        for producer in (operand.owner for operand in op.operands):
            if isinstance(producer, ir.Operation) and producer not in found and _is_in_band(producer):
                found.add(producer)
                pending.append(producer)
    return [op for op in root.parent or () if op in found]
