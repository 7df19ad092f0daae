"""Loop-invariant code motion: a pure op that uses nothing from its loop moves in front of it."""

from qfuse import ir
from qfuse.dialects.scf.structure import ranges_of

_LOOPS = ("scf.for", "scf.parallel", "scf.forall", "scf.while")
_DIVISIONS = ("div", "rem")


def hoist_loop_invariants(root: ir.Operation) -> None:
    for loop in reversed([op for op in root.walk() if op.name in _LOOPS]):
        assert loop.parent
        runs = _surely_runs(loop)
        for op in (op for block in loop.blocks for op in block):
            if _is_invariant(op, loop) and (runs or not any(map(_may_fail, op.walk()))):
                loop.parent.insert(op.detach(), loop)


def _is_invariant(op: ir.Operation, loop: ir.Operation) -> bool:
    if op.has(ir.Trait.TERMINATOR) or not ir.is_pure(op):
        return False
    blocks = (value.block for inner in op.walk() for value in inner.operands)
    return not any(block and block.parent in loop.regions for block in blocks)


def _surely_runs(loop: ir.Operation) -> bool:
    bounds = [(_known(each.lower), _known(each.upper)) for each in ranges_of(loop)]
    return bool(bounds) and all(lower is not None and upper is not None and lower < upper for lower, upper in bounds)


def _known(size: ir.Value | int) -> int | None:
    if isinstance(size, int):
        return size
    return None if size.constant is None else int(size.constant)


def _may_fail(op: ir.Operation) -> bool:
    """Whether an op can trap or hang, so that it must not run where the loop would have skipped it."""
    if op.name.startswith("arith.") and any(word in op.name for word in _DIVISIONS) and not op.name.endswith("f"):
        divisor = op.operands[1].constant
        return divisor is None or bool(((divisor == 0) | (divisor == -1)).any())
    if op.name.endswith(".dim"):
        return op.operands[1].constant is None
    # Any op that reads a tensor may find an index, a size or a divisor in it that is out of range.
    reads = not op.name.startswith(("arith.", "math.")) and not op.has(ir.Trait.TERMINATOR)
    return op.name == "scf.while" or (reads and any(isinstance(value.type, ir.ShapedType) for value in op.operands))
