"""Reads the files in which a model keeps its tensors, from the model's folder only."""

import re
from collections.abc import Iterable
from pathlib import Path

from qfuse import ir
from qfuse.frontends.files import Contents, contents_of

# Hugging Face's cache links a file to hub/REPOSITORY/blobs/HASH, and that may link to hub/blobs/HA/HASH.
_SHARED_BLOB = re.compile(r"blobs/([0-9a-f]{2})/\1[0-9a-f]{62}")


def read_files(names: Iterable[str], file: str) -> dict[str, Contents]:
    """The contents of each, by the name that the model at this path has for it."""
    contents: dict[Path, Contents] = {}
    files = {}
    for name in names:
        try:
            path = _find(name, file)
            files[name] = contents[path] = contents.get(path) or contents_of(path)
        except (OSError, RuntimeError) as error:  # Before Python 3.13, a loop of links is a RuntimeError.
            raise ir.Error(f"cannot read the data file {name!r}: {error}", ir.Location(file)) from None
    return files


def _find(name: str, file: str) -> Path:
    if "\0" in name or Path(name).is_absolute() or ".." in Path(name).parts:
        raise ir.Error(f"the data file {name!r} is outside the model's folder", ir.Location(file))
    path = (Path(file).parent / name).resolve()
    if not any(_belongs(path, folder) for folder in _folders(Path(file))):
        raise ir.Error(f"the data file {name!r} is outside the model's folder", ir.Location(file))
    if not path.is_file():
        raise ir.Error(f"the data file {name!r} is missing from the model's folder", ir.Location(file))
    return path


def _folders(model: Path) -> list[Path]:
    """The model's folder, and that of each file that it links to in turn."""
    folder = model.parent.resolve()
    return [folder, *(_folders(folder / model.readlink()) if model.is_symlink() else ())]


def _belongs(path: Path, folder: Path) -> bool:
    hub = folder.parent.parent
    in_hub = folder.name == "blobs" and path.is_relative_to(hub)
    return path.is_relative_to(folder) or bool(in_hub and _SHARED_BLOB.fullmatch(path.relative_to(hub).as_posix()))
