"""Writes a command's output whole or not at all."""

import os
from pathlib import Path

from qfuse.ir.diagnostics import Error, Location


def write_whole(file: str, data: bytes) -> None:
    """After a failure, whatever `file` held before is still there."""
    path = Path(file)
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # A device or a pipe cannot be replaced, only written to.
            return
        path = Path(os.path.realpath(path))
        draft = path.with_name(f".qfuse-{os.getpid()}.partial")
        try:
            draft.write_bytes(data)
            if path.exists():
                draft.chmod(path.stat().st_mode)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write the file: {error.strerror}", Location(file)) from None
