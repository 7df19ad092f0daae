"""Named arrays from and to NumPy's .npy and .npz files."""

import io
import mmap
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from typing import IO

import numpy as np
from numpy.lib import format as npy

from qfuse import ir
from qfuse.tools.files import write_whole


def read(path: str, mapped: bool = False) -> ir.Array | dict[str, ir.Array]:
    """The array of a .npy file, or the arrays of a .npz file by name. The content tells which it is.

    If `mapped`, they lie in temporary files, and need no memory.
    """
    try:
        with open(path, "rb") as file:
            # A pipe cannot seek, and NumPy looks ahead.
            source = file if file.seekable() else io.BytesIO(file.read())
            if mapped:
                return _mapped_arrays(source)
            loaded = np.load(source, allow_pickle=False)
            # Where a zip archive holds another kind of file, NumPy gives its bytes.
            return loaded if isinstance(loaded, np.ndarray) else {name: np.asarray(loaded[name]) for name in loaded}
    except OSError as error:
        raise ir.Error(f"cannot read the file: {error.strerror or error}", ir.Location(path)) from None
    except Exception:  # A damaged file raises whatever zipfile, zlib or the parser of the header ran into.
        message = "this is not a whole .npy or .npz file of numbers, as numpy.save and numpy.savez write"
        raise ir.Error(message, ir.Location(path)) from None


def _mapped_arrays(source: IO[bytes]) -> ir.Array | dict[str, ir.Array]:
    is_array = source.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX
    source.seek(0)
    if is_array:
        return _mapped(source)
    with zipfile.ZipFile(source) as archive:
        return {name.removesuffix(".npy"): _mapped(archive.open(name)) for name in archive.namelist()}


def _mapped(source: IO[bytes]) -> ir.Array:
    read_header = npy.read_array_header_1_0 if npy.read_magic(source) == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(source)
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(source, copy)
        copy.flush()
        data = mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ) if copy.tell() else b""
    return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C")


def write(path: str, arrays: Mapping[str, ir.Array]) -> None:
    """Writes a .npy file if `path` ends so, and otherwise a .npz file."""
    data = io.BytesIO()
    if path.lower().endswith(".npy"):
        if len(arrays) != 1:
            message = f"a .npy file holds one array, but there are {len(arrays)}; name a .npz file"
            raise ir.Error(message, ir.Location(path))
        np.save(data, next(iter(arrays.values())))
    else:
        # numpy.savez takes names as keywords, where a tensor called `file` would be lost.
        with zipfile.ZipFile(data, "w") as archive:
            for name, array in arrays.items():
                # A name in a zip archive is UTF-8, and ends at a NUL.
                spelled = name.encode(errors="backslashreplace").decode().replace("\0", r"\x00")
                with archive.open(f"{spelled}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    write_whole(path, data.getvalue())
