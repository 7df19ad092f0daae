"""Writes one function for layers that differ only in what their constants hold, as a transformer's blocks do."""

from collections.abc import Callable, Hashable

from qfuse import ir
from qfuse.backends.cpu.codegen.nest import Nest
from qfuse.transforms.common.cse import structure


def emit_once(nest: Nest, emit: Callable[[], None], facts: Hashable = None) -> None:
    """Calls `emit`, or else gives the nest the code that this wrote for an earlier kernel.

    The generator has packed its weights by now. `facts` are all that it learnt from them and that shapes its code.
    """
    key, operands = (_form(nest), nest.code.text(""), facts), nest.parts.operands
    if key in nest.written:
        code, places = nest.written[key]
        # Equal constants share a place, so those of this kernel may come to lie otherwise.
        if all(nest.access(operands[position]).place == place for position, place in places.items()):
            nest.code = code
            return
    nest.has_read_contents = False
    with nest.noting_extremes():
        emit()
    if not nest.has_read_contents:
        nest.written[key] = nest.code, {operands.index(each): access.place for each, access in nest.accesses.items()}


def _form(nest: Nest) -> Hashable:
    """All that decides a kernel's code, apart from the contents of its weights.

    A table, or a scalar that is computed outside and may have a range of its own, is compared by identity.
    """
    op, described = nest.parts.op, dict[ir.Value, Hashable]()
    for position, value in enumerate(nest.outside):
        if isinstance(value.type, ir.MemRefType) and value in nest.arguments:
            described[value] = position, value.type, nest.slack(value), nest.far_elements(value)
        elif (array := value.constant) is not None and (not array.ndim or value in op.operands):
            described[value] = position, value.type, array.tobytes() if array.size == 1 else None
    return structure(op, described), nest.plan, nest.shares, *((key.index, own) for key, own in nest.extremes.items())
