"""Runs AMX's machine code on a CPU without it: each instruction raises SIGILL, and a handler does its work in NumPy.

It decodes the bytes as Intel's manual gives them, and shares nothing with the compiler's own definitions.
"""

import collections
import contextlib
import ctypes
import signal
import struct
import sys
import threading

import numpy as np
import pytest

from qfuse import system
from qfuse.backends.cpu.runtime import machine
from qfuse.backends.cpu.targets import AMX, AVX512_VBMI

_PRESENT = {name for name, enabled in machine._host_features().items() if enabled}
HAS_AMX = AMX.features <= _PRESENT
CAN_TRAP = sys.platform == "linux" and AVX512_VBMI.features <= _PRESENT and not HAS_AMX

# By the opcode, and by the prefix that VEX implies: none, 66, F3 or F2.
_NAMES = {
    (0x49, 0): "ldtilecfg",
    (0x49, 1): "sttilecfg",
    (0x49, 3): "tilezero",
    (0x4B, 1): "tileloaddt1",
    (0x4B, 2): "tilestored",
    (0x4B, 3): "tileloadd",
    (0x5E, 1): "tdpbusd",
}
# Where `ucontext_t` has its registers, and the place among them of each by its number, and of the program counter.
_SAVED_REGISTERS, _PLACES, _COUNTER = 40, (13, 14, 12, 11, 15, 10, 9, 8, *range(8)), 16
_SA_SIGINFO = 4


def _memory(address, rows, width, stride):
    start = (ctypes.c_uint8 * 1).from_address(address)
    return np.lib.stride_tricks.as_strided(np.frombuffer(start, np.uint8), (rows, width), (stride, 1))


class Thread:
    def __init__(self):
        self.configure(bytes(64))

    def configure(self, data):
        palette, reserved, *fields = struct.unpack("<B15s16H16B", data)
        shapes = list(zip(fields[16:], fields[:16], strict=True)) if palette else [(0, 0)] * 16
        assert palette < 2 and not (palette and any(reserved)) and shapes[8:] == [(0, 0)] * 8
        assert all(rows <= 16 and width <= 64 and bool(rows) == bool(width) for rows, width in shapes)
        self.configuration = data if palette else bytes(64)
        self._tiles = [np.zeros(shape, np.uint8) for shape in shapes]

    def tile(self, number):
        assert self._tiles[number].size and self._tiles[number].shape[1] % 4 == 0
        return self._tiles[number]

    def multiply(self, *numbers):
        sums, inputs, weights = map(self.tile, numbers)
        assert len(set(numbers)) == 3 and sums.shape == (len(inputs), weights.shape[1])
        assert inputs.shape[1] == 4 * len(weights)
        by_input = weights.view(np.int8).reshape(len(weights), -1, 4).swapaxes(1, 2).reshape(inputs.shape[1], -1)
        sums.view(np.int32)[:] += inputs.astype(np.int32) @ by_input


class Cpu:
    """What would end the process is noted in `faults`. `unaligned` counts loads whose rows do not start cache lines."""

    def __init__(self, grants):
        self._grants, self.is_permitted = grants, False
        self.threads, self.counts = collections.defaultdict(Thread), collections.Counter()
        self.faults, self.unaligned = [], 0

    def request(self):
        self.is_permitted = self._grants
        return self._grants

    def trap(self, _signal, _info, context):
        saved = (ctypes.c_int64 * 23).from_address(context + _SAVED_REGISTERS)
        code = ctypes.string_at(saved[_COUNTER], 5)
        escape, extensions, fields, opcode, mode = code
        if escape != 0xC4 or extensions & 0x1F != 2 or fields & 0x84 or (opcode, fields & 3) not in _NAMES:
            signal.signal(signal.SIGILL, signal.SIG_DFL)
            return
        high = [8 * (~extensions >> bit & 1) for bit in (7, 6, 5)]
        tiles, place = (high[0] + (mode >> 3 & 7), high[2] + (mode & 7), ~fields >> 3 & 15), None
        saved[_COUNTER] += len(code)
        if mode >> 6 != 3:
            place = self._decode_place(saved, mode, *high[1:])
        try:
            self._execute(_NAMES[opcode, fields & 3], tiles, place)
        except AssertionError as fault:
            self.faults.append((code.hex(), fault))

    @staticmethod
    def _decode_place(saved, mode, high_index, high_base):
        """The base plus the displacement, and the scaled index. The second is None without a SIB byte."""

        def take(count):
            saved[_COUNTER] += count
            return int.from_bytes(ctypes.string_at(saved[_COUNTER] - count, count), "little", signed=True)

        base, scaled = mode & 7, None
        if base == 4:
            sib = take(1) & 0xFF
            base, index = sib & 7, high_index + (sib >> 3 & 7)
            scaled = 0 if index == 4 else saved[_PLACES[index]] << (sib >> 6)
        if base == 5 and mode >> 6 == 0:
            return take(4) + (saved[_COUNTER] if scaled is None else 0), scaled
        return saved[_PLACES[high_base + base]] + take((0, 1, 4)[mode >> 6]), scaled

    def _execute(self, name, tiles, place):
        thread = self.threads[threading.get_ident()]
        self.counts[name] += 1
        assert (place is None) == (name in ("tilezero", "tdpbusd")) and (name == "tdpbusd" or not tiles[2])
        if name.endswith("cfg"):
            assert not tiles[0]
            address = place[0] + (place[1] or 0)
            if name == "ldtilecfg":
                thread.configure(ctypes.string_at(address, 64))
            else:
                ctypes.memmove(address, thread.configuration, 64)
            return
        assert self.is_permitted
        if name == "tdpbusd":
            thread.multiply(*tiles)
        elif name == "tilezero":
            thread.tile(tiles[0])[:] = 0
        else:
            assert place[1] is not None
            memory = _memory(place[0], *(tile := thread.tile(tiles[0])).shape, place[1])
            self.unaligned += bool((place[0] | place[1]) % 64)
            np.copyto(*((memory, tile) if name == "tilestored" else (tile, memory)))


@contextlib.contextmanager
def trapping_cpu(grants=True):
    """Meanwhile this CPU seems to have AMX, and Linux `grants` it or refuses."""
    cpu, libc, features = Cpu(grants), ctypes.CDLL(None), machine._host_features()
    handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(cpu.trap)
    action = struct.pack("P128xi12x", ctypes.cast(handler, ctypes.c_void_p).value, _SA_SIGINFO)
    before = ctypes.create_string_buffer(len(action))
    assert libc.sigaction(signal.SIGILL, action, before) == 0
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(machine, "_host_features", lambda: features | dict.fromkeys(AMX.features, True))
            patch.setattr(system, "request_amx", cpu.request)
            yield cpu
    finally:
        libc.sigaction(signal.SIGILL, before, None)
    assert not cpu.faults
