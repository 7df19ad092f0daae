"""Emits sequential loops and conditionals. By now they carry only scalars."""

from collections.abc import Sequence

from qfuse import ir
from qfuse.backends.cpu.codegen.function import Index, Value, element_name
from qfuse.backends.cpu.host import watch
from qfuse.backends.cpu.host.frame import Frame, Handlers
from qfuse.dialects.cf import ops_gen as cf
from qfuse.dialects.scf import ops_gen as scf


def trip_count(frame: Frame, lower: Index, upper: Index, step: Index) -> Index:
    frame.require((step - 1, Index.of(2**62)))
    return frame.at_least_zero(upper - lower).ceildiv(step)


def _for(frame: Frame, op: scf.ForOp) -> None:
    lower, upper, step = map(frame.index, (op.lower, op.upper, op.step))

    def body(index: Index, carried: list[Value]) -> list[Value]:
        frame.spend(watch.TURN)
        counter = frame.code.resize(frame.code.integer(lower + index * step), element_name(op.lower.type))
        return frame.emit(op.body, [counter, *carried])

    results = frame.code.loop(trip_count(frame, lower, upper, step), body, [frame.values[init] for init in op.inits])
    frame.values.update(zip(op.results, results, strict=True))


class _Variables:
    """Stack slots for values that meet from different paths."""

    def __init__(self, frame: Frame, like: Sequence[ir.Value]) -> None:
        self._code = frame.code
        self._slots = [
            (self._code.alloca(element), element) for element in (element_name(value.type) for value in like)
        ]

    def write(self, values: Sequence[Value]) -> None:
        for value, (slot, _) in zip(values, self._slots, strict=True):
            self._code.store(value, slot)

    def read(self) -> list[Value]:
        return [self._code.load(slot, element, reuse=False) for slot, element in self._slots]


def _if(frame: Frame, op: scf.IfOp) -> None:
    condition, results = frame.values[op.condition], _Variables(frame, op.results)
    for region, taken in ((op.then_region, condition), (op.else_region, frame.code.binary("xor", condition, 1))):
        with frame.code.when(taken):
            results.write(frame.emit(region))
    frame.values.update(zip(op.results, results.read(), strict=True))


def _while(frame: Frame, op: scf.WhileOp) -> None:
    carried = _Variables(frame, op.inits)
    carried.write([frame.values[init] for init in op.inits])

    def iteration() -> Value:
        frame.spend(watch.TURN)
        condition, *passed = frame.emit(op.before, carried.read())
        frame.values.update(zip(op.results, passed, strict=True))
        with frame.code.when(condition):
            carried.write(frame.emit(op.after, passed))
        return condition

    frame.code.repeat(iteration)


def _assert(frame: Frame, op: ir.Operation) -> None:
    frame.fail_if(frame.code.binary("xor", frame.values[op.operands[0]], 1))


HANDLERS: Handlers = {scf.ForOp: _for, scf.IfOp: _if, scf.WhileOp: _while, cf.AssertOp: _assert}
