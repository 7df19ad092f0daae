"""Writes a command's output whole or not at all."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from qfuse.ir.diagnostics import Error, Location


def write_whole(file: str, data: bytes) -> None:
    """After a failure, whatever `file` held before is still there."""
    write_together((file, data))


def write_together(*files: tuple[str, bytes]) -> None:
    """None is replaced until all are written."""
    places = [os.path.realpath(file) for file, _ in files]
    for (file, _), place in zip(files, places, strict=True):
        if places.count(place) > 1 and not _is_special(file):
            raise Error("two outputs cannot go to one file", Location(file))
    with contextlib.ExitStack() as drafts:
        for index, (file, data) in enumerate(files):
            drafts.enter_context(_drafted(file, data, index))


def _is_special(file: str) -> bool:
    """A device or a pipe cannot be replaced, only written to."""
    return os.path.exists(file) and not os.path.isfile(file)


@contextlib.contextmanager
def _drafted(file: str, data: bytes, index: int) -> Iterator[None]:
    path = Path(file)
    try:
        if _is_special(str(path)):
            path.write_bytes(data)
            yield
            return
        path = Path(os.path.realpath(path))
        draft = path.with_name(f".qfuse-{os.getpid()}-{index}.partial")
        try:
            draft.write_bytes(data)
            if path.exists():
                draft.chmod(path.stat().st_mode)
            yield
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write the file: {error.strerror}", Location(file)) from None
