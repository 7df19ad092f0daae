"""All that differs between Linux, macOS and Windows: memory, the C library, files, signals and forks."""

import contextlib
import ctypes
import gc

# Imported so that its fork handler is older than ours, and so runs after it: a compile may need the lock that it takes.
import logging  # noqa: F401
import mmap
import os
import platform
import re
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_HUGE_PAGE = 2**21
_YOUNG_OBJECTS = 500_000
# Linux's system call `arch_prctl` on x86-64, with ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA. It gives 0 if it agrees.
AMX_REQUEST = (158, 0x1023, 18)


def map_memory(size: int) -> tuple[mmap.mmap, int]:
    """Zeroed pages, of which a forked child gets a copy, and the alignment at which to take `size` bytes from them.

    On Linux, large ones ask for huge pages, which spare the TLB on every run.
    """
    advice = getattr(mmap, "MADV_HUGEPAGE", None)
    if advice is None or size < _HUGE_PAGE // 8:
        return mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY), 1
    memory = mmap.mmap(-1, size + -size % _HUGE_PAGE + _HUGE_PAGE - 1, access=mmap.ACCESS_COPY)
    # A kernel without huge pages refuses the advice.
    with contextlib.suppress(OSError):
        memory.madvise(advice)
    return memory, _HUGE_PAGE


@contextlib.contextmanager
def few_collections() -> Iterator[None]:
    """For work that makes many objects which stay. Python would search all of the process's objects again and again."""
    before = gc.get_threshold()
    if not 0 < before[0] < _YOUNG_OBJECTS:
        yield
        return
    # No object reaches the oldest generation, so all that the work leaves behind is found at its end.
    gc.set_threshold(_YOUNG_OBJECTS, 2**30)
    try:
        yield
    finally:
        gc.set_threshold(*before)
        gc.collect(1)


def return_freed_memory() -> None:
    """glibc would keep it for later."""
    if trim := getattr(c_library(), "malloc_trim", None):
        trim(ctypes.c_size_t(0))


def mapped_file_of(array: Any) -> mmap.mmap | None:
    """The read-only mapping that a NumPy array is a view of, if there is one."""
    while not isinstance(array, mmap.mmap | None):
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
    return array if array is not None and memoryview(array).readonly else None


def page_out(mapped: mmap.mmap) -> None:
    """Lets go of a mapped file's pages until they are read again."""
    if sys.platform != "win32":
        mapped.madvise(mmap.MADV_DONTNEED)


def c_library() -> ctypes.CDLL:
    """It has the mathematical functions too."""
    return ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)


def yield_function() -> Any:
    """A C function without arguments that lets another thread have the core."""
    return ctypes.CDLL("kernel32").SwitchToThread if sys.platform == "win32" else c_library().sched_yield


def request_amx() -> bool:
    """Asks leave to use AMX, for all threads and for forked children. Without it, the first use ends the process."""
    return sys.platform == "linux" and not c_library().syscall(*map(ctypes.c_long, AMX_REQUEST))


def jit_triple(process_triple: str) -> str:
    """On Windows too, LLVM's MCJIT loads only ELF objects."""
    return f"{process_triple}-elf" if sys.platform == "win32" else process_triple


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*: (.*)", info.read_text(), re.MULTILINE) if info.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def user_cache_folder() -> Path:
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    return Path(os.environ.get(variable) or Path.home() / ".cache")


def is_private(folder: Path) -> bool:
    """Whether no other user can write to it. Windows has no such mode bits, but keeps a user's own folder private."""
    if sys.platform == "win32":
        return folder.resolve().is_relative_to(Path.home().resolve())
    status = folder.stat()
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


def exit_quietly_on_a_closed_pipe() -> None:
    if sys.platform != "win32":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)


class _Forks:
    """A forked child has only the thread that forked, so a lock that another thread held would stay locked for good."""

    def __init__(self) -> None:
        self._repairs: weakref.WeakKeyDictionary[Any, Callable[[Any], None]] = weakref.WeakKeyDictionary()
        self._locks: list[Any] = []
        self._start()
        if sys.platform != "win32":
            os.register_at_fork(before=self._wait, after_in_parent=self._release, after_in_child=self._repair)

    def _start(self) -> None:
        self._changed = threading.Condition()
        # The threads that are in `postponed`, once for each level, and for each that forks, the locks that it holds.
        self._busy: list[int] = []
        self._forking: dict[int, contextlib.ExitStack] = {}

    @contextlib.contextmanager
    def postponed(self) -> Iterator[None]:
        """Makes other threads' forks wait. It is for work that takes locks beyond our reach, as imports do."""
        thread = threading.get_ident()
        with self._changed:
            self._changed.wait_for(lambda: thread in self._busy or not self._forking.keys() - {thread})
            self._busy.append(thread)
        try:
            yield
        finally:
            with self._changed:
                self._busy.remove(thread)
                self._changed.notify_all()

    def hold(self, lock: contextlib.AbstractContextManager[Any]) -> None:
        """Each fork will take this lock first."""
        self._locks.append(lock)

    def repair_in_child(self, owner: Any, repair: Callable[[Any], None]) -> None:
        """Each child will call `repair(owner)`, for as long as the owner lives."""
        self._repairs[owner] = repair

    def _wait(self) -> None:
        with self._changed:
            held = self._forking[threading.get_ident()] = contextlib.ExitStack()
            self._changed.wait_for(lambda: set(self._busy) <= self._forking.keys())
        for lock in self._locks:
            held.enter_context(lock)

    def _release(self) -> None:
        with self._changed:
            self._forking.pop(threading.get_ident()).close()
            self._changed.notify_all()

    def _repair(self) -> None:
        thread, busy = threading.get_ident(), self._busy
        self._forking[thread].close()
        self._start()
        self._busy += [thread] * busy.count(thread)
        for owner, repair in list(self._repairs.items()):
            repair(owner)


forks = _Forks()
