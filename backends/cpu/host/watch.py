"""Lets a long call be interrupted.

The caller of a watched program passes a *watch*: an i64 budget of work, then the address of a function

    i32 poll(ptr watch)

Each kernel and each turn of a loop takes its work, in rough multiply-adds, from the budget. When that runs out, the
program calls `poll`, which refills it and gives 0 to go on. So a short call pays only for the subtractions.
"""

from qfuse.backends.cpu.codegen.function import Function, Index, Value, constant

BUDGET, POLL = 0, 8
# Between ten microseconds of the fastest kernels and some tens of milliseconds of the slowest.
FULL_BUDGET = 2**22
# The work of a loop's turn or of a call, besides its kernels.
TURN = 2**6
# The status of a run that `poll` ended.
INTERRUPTED = -1


def spend(code: Function, watch: Value, work: Index | int, status: Value) -> None:
    left = code.binary("sub", code.load(code.offset(watch, BUDGET), "i64", reuse=False), code.integer(work))
    code.store(left, code.offset(watch, BUDGET))
    with code.when(code.binary("icmp slt", left, 0)):
        poll = code.load(code.offset(watch, POLL), "ptr")
        ends = code.binary("icmp ne", code.effect(f"call i32 {poll.name}({watch}) cold", "i32"), 0)
        code.return_if([ends], constant(INTERRUPTED, "i32"), status)
