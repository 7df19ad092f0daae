"""LLVM IR in, an object file and the size of each function's stack frame out.

LLVM runs in a process of its own: it reports frames only on standard error, and aborts on a machine that it dislikes.
"""

import os
import re
import subprocess
import sys
from typing import NamedTuple

from qfuse import ir
from qfuse.backends.cpu.runtime.machine import Machine
from qfuse.backends.cpu.targets import COMPACT

# The attribute that makes LLVM report a function's frame.
REPORT_FRAME = '"warn-stack-size"="0"'
_FRAME = re.compile(r"^.*stack frame size \((\d+)\) exceeds limit \(0\) in function '(.*)'\n", re.MULTILINE)


class Assembled(NamedTuple):
    object_code: bytes
    # Functions without a frame are left out.
    frames: dict[str, int]


def assemble(text: bytes, machine: Machine) -> Assembled:
    finished = subprocess.run(
        [sys.executable, "-P", "-m", __name__, machine.triple, machine.cpu, machine.features, machine.abi],
        input=text,
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    messages = finished.stderr.decode(errors="replace")
    if f"'{machine.cpu}' is not a recognized processor" in messages:
        raise ir.Error(f"LLVM knows no CPU '{machine.cpu}' for '{machine.triple}'")
    if unknown := re.search(r"'(.*)' is not a recognized (feature|ABI)", messages):
        raise ir.Error(f"LLVM knows no {unknown[2]} '{unknown[1]}' for '{machine.triple}'")
    if ignored := re.search(r"^(.*) \(ignoring target-abi\)", messages, re.MULTILINE):
        raise ir.Error(f"the ABI '{machine.abi}' does not suit '{machine.triple}': {ignored[1]}")
    if finished.returncode:
        cause = _FRAME.sub("", messages).strip().rpartition("\n")[2] or f"it ended with status {finished.returncode}"
        cpu = f" and the CPU '{machine.cpu}'" * bool(machine.cpu)
        raise ir.Error(f"LLVM cannot generate code for '{machine.triple}'{cpu}: {cause}")
    return Assembled(finished.stdout, {name: int(size) for size, name in _FRAME.findall(messages)})


if __name__ == "__main__":
    triple, cpu, features, abi = sys.argv[1:]
    sys.stdout.buffer.write(Machine(triple, cpu, features, COMPACT, abi).object_code(sys.stdin.read()))
