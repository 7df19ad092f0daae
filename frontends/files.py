"""Reads a user's file, within the limit on its size, so that nothing that later happens to it matters."""

import contextlib
import io
import mmap
import os
import shutil
import tempfile
from pathlib import Path
from typing import BinaryIO

from qfuse import ir
from qfuse.ir import limits

Contents = bytes | mmap.mmap
# A model keeps its file for pickles and later compiles. A larger one need not take memory all that time.
_MOST_IN_MEMORY = 2**25


def read_file(file: str | os.PathLike[str], what: str = "file") -> Contents:
    path, location = Path(file), ir.Location(str(file))
    try:
        if path.stat().st_size > limits.FILE_BYTES:
            raise ir.Error("the file is over the limit of 2 GiB", location)
        return contents_of(path)
    except OSError as error:
        raise ir.Error(f"cannot read the {what}: {error.strerror}", location) from None


def contents_of(source: Path | Contents) -> Contents:
    """Large contents are mapped from a temporary file without a name, if there is room for one."""
    if (source.stat().st_size if isinstance(source, Path) else len(source)) > _MOST_IN_MEMORY:
        with contextlib.suppress(OSError), _opened(source) as original, tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(original, copy)
            copy.flush()
            return mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ)
    return source.read_bytes() if isinstance(source, Path) else source


def _opened(source: Path | Contents) -> BinaryIO:
    return source.open("rb") if isinstance(source, Path) else io.BytesIO(source)
