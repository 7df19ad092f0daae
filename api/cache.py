"""Keeps compiled code on disk. Whatever goes wrong here costs only a recompile.

The file for a key has the weights, ready to be mapped, and after them a zip archive of the rest.
"""

import contextlib
import functools
import hashlib
import json
import mmap
import os
import tempfile
import zipfile
import zlib
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm
import numpy as np

import qfuse
from qfuse import ir, system
from qfuse.api.loading import ModelFile
from qfuse.api.signature import Signature, TensorSpec
from qfuse.backends.cpu.codegen.memory import Weight
from qfuse.backends.cpu.runtime.executable import Artifact
from qfuse.backends.cpu.runtime.machine import Machine
from qfuse.backends.cpu.runtime.weights import starts_of
from qfuse.frontends.options import ImportOptions

MOST_BYTES = 2**30
_SUFFIX = ".qfuse"
_COMPILER_PACKAGES = ("api", "backends", "dialects", "frontends", "ir", "transforms")


class Entry(NamedTuple):
    signature: Signature
    artifact: Artifact


def key_of(file: ModelFile, options: ImportOptions, machine: Machine, *settings: object) -> str | None:
    """A digest of everything that affects the code. None if that is not all at hand."""
    try:
        versions = (_source_digest(), qfuse.__version__, llvmlite.__version__, llvm.llvm_version_info, np.__version__)
    except OSError:
        return None
    cpu = (machine.triple, machine.cpu, machine.features, machine.target.name, machine.target.native)
    external = sorted((name, hashlib.sha256(data).hexdigest()) for name, data in file.external.items())
    digest = hashlib.sha256(ascii((versions, cpu, options, settings, external)).encode() + b"\0")
    digest.update(file.data)
    return digest.hexdigest()


def load(key: str) -> Entry | None:
    try:
        path = _folder() / f"{key}{_SUFFIX}"
        with open(path, "rb") as file, zipfile.ZipFile(file) as archive:
            members: dict[str, Any] = {name: archive.read(name) for name in archive.namelist()}
            whole = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        unknowns = ir.Unknowns()
        facts = json.loads(members.pop(f"{key}.json"), object_hook=functools.partial(_restored, unknowns))
        weights = {name: Weight(slot, whole[start:end]) for name, slot, start, end, _ in facts["weights"]}
        if any(zlib.crc32(weights[name].data.data) != checksum for name, *_, checksum in facts["weights"]):
            return None
        entry = Entry(Signature(**facts["signature"]), Artifact(**facts["artifact"], **members, weights=weights))
    except Exception:  # A damaged file raises whatever zipfile ran into. Each member has a checksum.
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return entry


def store(key: str, entry: Entry) -> None:
    members = {name: value for name, value in vars(entry.artifact).items() if isinstance(value, bytes)}
    numbers = {name: value for name, value in vars(entry.artifact).items() if name not in (*members, "weights")}
    weights = entry.artifact.weights
    *starts, end = starts_of(weight.data for weight in weights.values())
    facts = json.dumps(
        {
            "signature": {each.name: getattr(entry.signature, each.name) for each in fields(Signature)},
            "artifact": numbers,
            "weights": [
                (name, slot, start, start + data.size, zlib.crc32(data.data))
                for (name, (slot, data)), start in zip(weights.items(), starts, strict=True)
            ],
        },
        default=_plain,
    )
    if sum(map(len, members.values())) + end > MOST_BYTES:
        return
    with contextlib.suppress(OSError, RuntimeError):
        folder = _folder()
        # A draft that a killed process leaves behind has the suffix too, so it is evicted in its turn.
        descriptor, draft = tempfile.mkstemp(_SUFFIX, "draft-", folder)
        try:
            with open(descriptor, "wb") as file:
                for weight, following in zip(weights.values(), [*starts[1:], end], strict=False):
                    file.write(weight.data.data)
                    file.write(bytes(following - file.tell()))
                with zipfile.ZipFile(file, "w") as archive:
                    for name, data in (members | {f"{key}.json": facts.encode()}).items():
                        archive.writestr(name, data)
            os.replace(draft, folder / f"{key}{_SUFFIX}")
        finally:
            Path(draft).unlink(missing_ok=True)
        _evict(folder)


def _folder() -> Path:
    """Entries are run as native code, so a folder that someone else could write to is not used."""
    folder = Path(os.environ.get("QFUSE_CACHE") or system.user_cache_folder() / "qfuse", "code")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if not system.is_private(folder):
        raise PermissionError(folder)
    return folder


def _evict(folder: Path) -> None:
    """Keeps the entries that were used last."""
    statuses = {}
    for path in folder.glob(f"*{_SUFFIX}"):
        with contextlib.suppress(FileNotFoundError):
            statuses[path] = path.stat()
    total = 0
    for path in sorted(statuses, key=lambda path: -statuses[path].st_mtime_ns):
        total += statuses[path].st_size
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)


@functools.cache
def _source_digest() -> str:
    """The version alone would miss an edit to a checkout."""
    digest = hashlib.sha256()
    for package in _COMPILER_PACKAGES:
        for folder, children, names in os.walk(os.path.join(qfuse.__path__[0], package), followlinks=True):
            children[:] = sorted(set(children) - {"__pycache__"})
            for name in sorted(name for name in names if name.endswith(".py")):
                with open(os.path.join(folder, name), "rb", buffering=0) as source:
                    digest.update(name.encode() + b"\0" + source.readall())
    return digest.hexdigest()


def _plain(value: Any) -> object:
    if isinstance(value, ir.Unknowns):
        return {"unknowns of sizes": value.lines()}
    if isinstance(value, ir.FreeSize):
        return {"free size": str(value)}
    if isinstance(value, TensorSpec):
        return vars(value)
    return value.name if isinstance(value, np.dtype) else value.item()


def _restored(unknowns: ir.Unknowns, record: dict[str, Any]) -> object:
    def frozen(value: object) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    if "free size" in record:
        return unknowns.parse(record["free size"])
    if "unknowns of sizes" in record:
        return unknowns.read(record["unknowns of sizes"])
    record = {name: frozen(value) for name, value in record.items()}
    return TensorSpec(**record | {"dtype": np.dtype(record["dtype"])}) if "dtype" in record else record
