"""Reads a user's file, within the limit on its size."""

import os
from pathlib import Path

from qfuse import ir
from qfuse.ir import limits


def read_file(file: str | os.PathLike[str], what: str = "file") -> bytes:
    path, location = Path(file), ir.Location(str(file))
    try:
        if path.stat().st_size > limits.FILE_BYTES:
            raise ir.Error("the file is over the limit of 2 GiB", location)
        return path.read_bytes()
    except OSError as error:
        raise ir.Error(f"cannot read the {what}: {error.strerror}", location) from None
