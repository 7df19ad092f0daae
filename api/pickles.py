"""Turns a model into the record that a pickle holds, and back. docs/pickles.md defines it.

Users store these. A record holds only Python's plain types, and any change to it needs a new format and a migration.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

import qfuse
from qfuse import ir
from qfuse.api.backend import Recipe
from qfuse.api.loading import ModelFile, import_options
from qfuse.api.signature import Shapes, Signature
from qfuse.frontends.files import contents_of

FORMAT = 2
IMPORT_KEYWORDS = ("entry", "outputs", "reference", "config", "input_shapes")


def record_of(recipe: Recipe, shapes: Shapes | None, state: Mapping[str, ir.Array]) -> dict[str, Any]:
    file, options, backend = recipe
    copy = file.converted(lambda data: data[:])
    file.release()
    pairs = {"max_sizes": options.max_sizes, "state": options.state or None}
    mappings = {keyword: dict(value) for keyword, value in pairs.items() if value is not None}
    return {
        "format": FORMAT,
        "name": file.name,
        "model": copy.data,
        "external_data": dict(copy.external),
        "import_keywords": {keyword: _plain(getattr(options, keyword)) for keyword in IMPORT_KEYWORDS} | mappings,
        "compile_keywords": backend.keywords and {name: _plain(value) for name, value in backend.keywords.items()},
        "last_input_shapes": _plain(shapes) if state else None,
        "state": {
            name: {"dtype": array.dtype.name, "shape": array.shape, "data": array.tobytes()}
            for name, array in state.items()
        },
    }


def _plain(value: object) -> object:
    """A keyword may have come as a NumPy string or number."""
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


def recipe_of(record: Mapping[str, Any]) -> Recipe:
    if record["format"] != FORMAT:
        raise ir.Error(
            f"this model was pickled in format {record['format']}, and qfuse {qfuse.__version__} reads formats up to "
            f"{FORMAT}; upgrade qfuse to open it"
        )
    file = ModelFile(record["model"], record["name"], record["external_data"]).converted(contents_of)
    options = import_options(**record["import_keywords"], free_sizes=True)
    # Only the backend that is needed is loaded.
    if record["compile_keywords"] is None:
        from qfuse.api.interpreted import Interpreter

        return Recipe(file, options, Interpreter())
    from qfuse.api.compiler import Compiler

    return Recipe(file, options, Compiler(**record["compile_keywords"]))


def state_of(record: Mapping[str, Any], signature: Signature) -> list[ir.Array]:
    stored = record["state"]
    found = {name: (array["dtype"], array["shape"]) for name, array in stored.items()}
    wanted = {spec.name: (spec.dtype.name, spec.shape) for spec in signature.state}
    if found != wanted:
        raise ir.Error(f"the pickle holds the state {found}, but the model has {wanted}", ir.Location(record["name"]))
    return list(map(arrays_of(record).__getitem__, wanted))


def arrays_of(record: Mapping[str, Any]) -> dict[str, ir.Array]:
    stored = record["state"].items()
    return {name: np.frombuffer(each["data"], each["dtype"]).reshape(each["shape"]) for name, each in stored}
